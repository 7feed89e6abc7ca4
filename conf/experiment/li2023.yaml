# @package _global_
# Li et al. 2023, Materials 16(8), 3135, doi:10.3390/ma16083135. The leak-free protocol uses the
# population that won there, and the paper's own protocol tries all six.
experiment:
  name: li2023
  weights: {population: 75, iterations: 300}
  tuning: {population: 75, iterations: 300, folds: 5}
  paper_populations: [25, 50, 75, 100, 125, 150]
models: [cmrsa_ann, cmrsa_ann_lm, random_ann, random_ann_lm, ann, soa_svm, random_svm, soa_rf,
         random_rf, elm, linear, linear_printed, linear_corrected, gradient_boosting, extra_trees]
