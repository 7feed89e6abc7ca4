# Reptile search from a circle-map start
name: cmrsa
alpha: 0.1  # the offset of the percentage difference P
beta: 0.1  # the step of the first quarter
sense_scale: 2.0  # the evolutionary sense's start
code_reduction: false  # R as in the inventors' code, not their manuscript
frequency: 0.2
nonlinearity: 0.5
