"""Grouping of rows into mixes, and cross-validation folds that keep each group together."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
