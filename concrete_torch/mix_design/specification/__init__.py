"""The settings of a design, and the strength, age and air content that they require."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
