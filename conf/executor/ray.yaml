# Needs the `ray` extra. Workers share the workspace and the cache with the driver.
kind: ray
address: null           # HOST:PORT or auto; by default a private instance on loopback
workers: null           # by default one for each GPU, or without GPUs for each node
gpus_per_worker: null   # by default one if the cluster has any
threads: null           # CPU threads of each worker
