defaults:
  - compare_schema
  - data: yeh
  - shared/hydra
  - launcher: null
  - _self_
  - experiment: modest

hydra:
  help:
    header: |
      Score many models on the same folds, and write one report.

        python -m concrete_torch.compare data.path=mixes.xlsx
        python -m concrete_torch.compare experiment=li2023 data.path=rha.xlsx out=runs/li
        python -m concrete_torch.compare models=[networks,m5p,extra_trees]
        python -m concrete_torch.compare resume=runs/li

      experiment=  modest (every family, leak-free) | kandiri2021 | li2023 (each with its paper's protocol too)
      models=      any of networks, blend, gaussian_process, ann_ga, ann_ssa, ann_goa, ann_random, m5p,
                   cmrsa_ann, cmrsa_ann_lm, random_ann, random_ann_lm, ann, soa_svm, random_svm, soa_rf,
                   random_rf, elm, linear, linear_printed, linear_corrected, gradient_boosting, extra_trees,
                   formula, random_formula, abrams, bolomey,
                   xgboost, catboost, lightgbm, or a scikit-learn regressor's class, such as sklearn.svm.SVR
      params.MODEL.SETTING=   such as params.xgboost.max_depth=4 or params.SVR.C=30
      optimizer.NAME=, optimizer.timeout=   for every model whose optimiser has that setting
      explain=     the model that the report explains (default: the best)
      manuscript=true   adds figures for print, tables for Word and LaTeX, and each row's Shapley values
      labels.NAME= a display name for a column, a model or an axis
      ingredient=  the input to plot strength against (default: the most influential)
      data=        yeh | rac | rha (the papers' tables; give your copy with data.path=)
      data.*, split, device, out, overwrite and sweeps are as for concrete_torch.train.
