# @package _global_
# Commands create their own directories, after checking for conflicts, so Hydra creates none.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    subdir: .
  job:
    chdir: false
  help:
    template: |
      ${hydra.help.header}
      == Settings, with their defaults ==

      $CONFIG
