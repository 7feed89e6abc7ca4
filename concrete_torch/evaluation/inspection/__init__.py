"""What a fitted model responds to: PAWN indices, Shapley values and partial dependence."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
