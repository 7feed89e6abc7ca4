from .entry_errors import find_flagged_rows as find_flagged_rows
from .entry_errors import find_invalid_rows as find_invalid_rows
