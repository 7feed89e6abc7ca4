"""Directories that tests read from."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
FIXTURES = REPOSITORY_ROOT / "tests" / "fixtures"
