# Seagull optimisation
name: soa
initial_control: 2.0  # fc, which falls to 0
spiral_growth: 1.0  # b in exp(b l) cos(2 pi l)
