# @package _global_
# Runs a sweep's jobs in parallel on this machine's cores and GPUs. Needs the `joblib` extra.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    n_jobs: ${local_job_count:${device}}
    batch_size: 1
