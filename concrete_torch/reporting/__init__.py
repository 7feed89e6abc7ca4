"""Rendering of results as pages, figures and tables. The computations are in `evaluation`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
