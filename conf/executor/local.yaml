# This machine: a process for each GPU, or the driver's own process without GPUs.
kind: local
workers: null           # at most this many processes
gpus_per_worker: null   # by default as few as hold the model
threads: null           # CPU threads of each worker
