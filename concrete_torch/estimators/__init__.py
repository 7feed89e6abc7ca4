"""How each model is fitted, ours and the baselines, as scikit-learn estimators."""
