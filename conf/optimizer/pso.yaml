# Particle swarm
name: pso
inertia: 0.7298
cognitive_acceleration: 1.49618
social_acceleration: 1.49618
