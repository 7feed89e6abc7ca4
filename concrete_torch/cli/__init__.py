"""The command line: Hydra, its arguments, and one-line error messages."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
