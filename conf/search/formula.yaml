# @package _global_
# The population encodes the terms of a formula, and least squares fits its constants.
defaults:
  - override /optimizer: ga
search:
  name: formula
