"""Tables of mixes: their schema, units, validation, grouping and derived features."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# The age that is assumed for a strength with no stated age.
DEFAULT_AGE_DAYS = 28
# The volume fraction of air that is assumed for a table with no air column.
ENTRAPPED_AIR = 0.02
