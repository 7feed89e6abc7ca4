"""Rendering of a distilled model as a web page, an Excel workbook or a Python module.

`describe_export` converts the model to JSON-compatible values, and each writer renders those.
Nothing here fits or predicts: see `concrete_torch.models.distillation`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
