"""The performance-critical operations, each exposed as one function.

A module here holds an operation's interface and its torch reference. The function runs a
kernel from `simd/` on the CPU or from `cuda/` on a GPU where one applies, and the reference
otherwise.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
