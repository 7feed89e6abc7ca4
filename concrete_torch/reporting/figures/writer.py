"""Saving a report's figures in parallel processes."""

import io
from ctypes import c_bool
from multiprocessing.sharedctypes import RawArray
from pathlib import Path
from typing import Any

import torch
from matplotlib import rc_context
from matplotlib.figure import Figure

from concrete_torch.reporting.figures.style import find_missing_characters
from concrete_torch.runtime.storage import write_bytes
from concrete_torch.runtime.workers import CoreAllocation, run_forked_jobs

_PRINT_DPI = 300
_MAX_PROCESSES = 4


class FigureWriter:
    """Collects figures, and saves each as PNG and SVG.

    Args:
        output_directory: The directory of the files.
        for_print: Whether to also save a PDF file, and use 300 dpi.

    Attributes:
        missing_characters: The characters that no installed font has. Empty unless `for_print`.
    """

    def __init__(self, output_directory: Path, for_print: bool) -> None:
        self.output_directory, self.for_print = output_directory, for_print
        self.missing_characters: set[str] = set()
        self._figures: list[tuple[str, Figure]] = []
        self._format_options: dict[str, dict[str, Any]] = {
            "png": {"pil_kwargs": {"compress_level": 3}},
            "svg": {"metadata": {"Date": None}},
        }
        if for_print:
            self._format_options["png"]["dpi"] = _PRINT_DPI
            self._format_options["pdf"] = {"dpi": _PRINT_DPI, "metadata": {"CreationDate": None}}
            # A user's label may exceed the fixed margins.
            for options in self._format_options.values():
                options["bbox_inches"] = "tight"

    def get_path(self, name: str, extension: str) -> Path:
        """Return the path of one file of the figure `name`."""
        return self.output_directory / f"{name}.{extension}"

    def add_figure(self, name: str, figure: Figure) -> list[str]:
        """Queue `figure` under the file stem `name`, and return its files' extensions."""
        if self.for_print:
            self.missing_characters |= find_missing_characters(figure)
        self._figures.append((name, figure))
        return list(self._format_options)

    def write_figures(self) -> None:
        """Save the queued figures. This process saves any that a worker failed to save."""
        figure_count = len(self._figures)
        # In shared memory. A file's existence proves nothing: it may predate a resume.
        is_saved = RawArray(c_bool, figure_count)

        def save_once(index: int) -> None:
            if not is_saved[index]:
                self._save_figure(*self._figures[index])
                is_saved[index] = True

        max_processes = min(figure_count, torch.get_num_threads(), _MAX_PROCESSES)
        if max_processes > 1:
            allocation = CoreAllocation.from_job_count(max_processes, torch.device("cpu"))
            if allocation.process_count > 1:
                run_forked_jobs(save_once, figure_count, allocation.process_count)
        for index in range(figure_count):
            save_once(index)

    def _save_figure(self, name: str, figure: Figure) -> None:
        # Journals require TrueType, but matplotlib embeds most CJK fonts incorrectly as TrueType.
        is_true_type = self.for_print and not find_missing_characters(figure, max_fonts=1)
        for extension, options in self._format_options.items():
            with rc_context({"pdf.fonttype": 42 if is_true_type else 3}):
                figure.savefig(content := io.BytesIO(), format=extension, **options)
            write_bytes(self.get_path(name, extension), content.getvalue())
