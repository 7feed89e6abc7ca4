# Reptile search
name: rsa
