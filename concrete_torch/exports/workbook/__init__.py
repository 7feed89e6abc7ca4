"""A model as an Excel workbook that predicts with cell formulas and no macros.

The sheet `Calculator` has the inputs and the results, `Steps` the intermediate formulas, and
`Constants` the model's parameters.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
