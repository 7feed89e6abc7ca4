# The population is the weights, and LM refines the winners (Li et al. 2023).
name: weights
