# Separable natural evolution strategy
name: snes
initial_std: 0.1  # as a fraction of the box
mean_learning_rate: 1.0
# null is (3 + ln D) / (5 sqrt D).
std_learning_rate: null
mirrored: true  # sample in pairs z and -z
