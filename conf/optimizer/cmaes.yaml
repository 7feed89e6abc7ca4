# Covariance matrix adaptation evolution strategy. null selects the formula of Hansen's tutorial.
name: cmaes
initial_std: 0.1  # as a fraction of the box
parent_fraction: 0.5
mean_learning_rate: 1.0
rank_one_rate: null
rank_mu_rate: null
covariance_path_rate: null
sigma_path_rate: null
sigma_damping: null
active: true  # the worse individuals get negative weights
