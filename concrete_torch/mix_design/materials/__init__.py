"""The properties of materials, and the masses, volumes and proportions of a mix."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
