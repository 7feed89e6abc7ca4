# The population encodes up to 3 layers of up to 16 units (Kandiri et al. 2021).
name: architecture
