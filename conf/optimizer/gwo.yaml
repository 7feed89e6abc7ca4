# Grey wolves
name: gwo
leader_count: 3
initial_control: 2.0  # a, which falls to 0
max_leader_factor: 2.0  # C is uniform up to this
