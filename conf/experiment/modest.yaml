# @package _global_
# Every family, leak-free, at a budget of a few minutes for a thousand rows.
experiment:
  name: modest
  architectures: {population: 10, iterations: 8, folds: 3, epochs: 100}
  weights: {population: 75, iterations: 300}
  tuning: {population: 8, iterations: 8, folds: 3}
models: [networks, blend, gaussian_process, ann_ga, ann_ssa, ann_goa, ann_random, m5p, cmrsa_ann,
         cmrsa_ann_lm, random_ann, random_ann_lm, ann, soa_svm, random_svm, soa_rf, random_rf, elm, linear,
         linear_printed, linear_corrected, gradient_boosting, extra_trees, formula, random_formula, abrams,
         bolomey]
