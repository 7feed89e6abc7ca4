# @package _global_
# One Slurm job for each of a sweep's jobs. Needs the `slurm` extra, and an `out` that the nodes share.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    timeout_min: 120
    cpus_per_task: 2
    mem_gb: 8
