"""Hydra configs, installed as `concrete_torch.conf`."""
