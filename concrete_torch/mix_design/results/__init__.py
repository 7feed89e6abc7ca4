"""The proposals of a design, and every value and sentence that its outputs display."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
