# Real-coded genetic algorithm
name: ga
crossover_rate: 0.9
blend_overshoot: 0.25  # a child may pass its parents
mutation_rate: null  # per gene; null is 1/D
mutation_scale: 0.1  # as a fraction of the box
elite_count: 1
