"""From the bytes of a CSV file or a workbook to a grid of cells with a header.

This package has no knowledge of concrete. Callers supply theirs as a `Lexicon`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
