"""Aggregation of a sweep over seeds, and tests of which configurations differ."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
