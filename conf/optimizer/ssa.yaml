# Salp swarm
name: ssa
leader_fraction: 0.5
# The leaders' step is c1 = step_scale * exp(-(step_decay * t / T)^2).
step_scale: 2.0
step_decay: 4.0
