"""Splits, cross-validation, statistics, model inspection, drift detection and sweep analysis."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
