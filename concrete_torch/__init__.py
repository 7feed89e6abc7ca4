"""Predict concrete's compressive strength with batched, population-trained networks."""

import lazy_loader

__version__ = "0.3.0"

# Each name is imported on first use, so that a command loads only the libraries that it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
