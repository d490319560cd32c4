# Needs the `slurm` extra. Jobs share the workspace and the cache with the driver.
kind: slurm
workers: 8              # the most jobs in an array
gpus_per_worker: null   # by default one, or none where runtime.device is cpu
threads: null           # CPU threads of each job
minutes: 240            # a job that reaches this limit is requeued, and continues
sbatch: {}              # other options of sbatch, such as {partition: gpu, mem: 64G}
setup: []               # shell lines that a job runs first
