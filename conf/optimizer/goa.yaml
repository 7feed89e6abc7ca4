# Grasshopper optimisation
name: goa
# The coefficient c falls linearly from comfort_max to comfort_min.
comfort_max: 1.0
comfort_min: 0.00001
# The social force is s(r) = attraction * exp(-r / attraction_length) - exp(-r).
attraction: 0.5
attraction_length: 1.5
