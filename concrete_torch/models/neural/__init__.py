"""The fitting of neural networks to a table, with the engine in `concrete_torch.networks`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
