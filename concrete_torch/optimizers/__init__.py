"""Batched population optimisers: one module for each algorithm, and a common search loop."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
