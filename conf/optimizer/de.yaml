# Differential evolution
name: de
differential_weight: 0.5  # F
crossover_rate: 0.9  # CR
