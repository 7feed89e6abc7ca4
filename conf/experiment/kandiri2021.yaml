# @package _global_
# Kandiri et al. 2021, Applied Sciences 11(2), 485, doi:10.3390/app11020485.
experiment:
  name: kandiri2021
  architectures: {population: 30, iterations: 100, folds: 5, epochs: 1000}
models: [ann_ga, ann_ssa, ann_goa, ann_random, m5p, gradient_boosting, extra_trees]
