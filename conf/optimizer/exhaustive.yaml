# All 4,368 architectures, with search=architecture
name: exhaustive
