"""Inference of each column's role, unit and treatment of missing cells.

Collectors add evidence to an `EvidenceLog`, which resolves it by one rule: the `Source` of highest
precedence decides. What the evidence leaves open becomes a `Question` for the user.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
