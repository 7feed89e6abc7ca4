"""Rendering of a mix design's `DesignSummary`: its report, tables and batch sheet."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
