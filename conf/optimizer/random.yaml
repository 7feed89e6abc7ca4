# Uniform random search, the control
name: random
