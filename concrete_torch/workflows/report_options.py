"""The settings of a report, which are validated before any model is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

from concrete_torch.data.dataset import Dataset
from concrete_torch.errors import InputError
from concrete_torch.evaluation.cross_validation import ModelEntry
from concrete_torch.reporting.labels import Labels
from concrete_torch.workflows.run_setup import resolve_ingredient
from concrete_torch.workflows.settings import RunSettings


@dataclass(frozen=True)
class ReportOptions:
    """The validated settings of a report.

    Attributes:
        ingredient: The one input to draw a response curve for, or None for the most important.
        manuscript: Whether to also write figures for print, and the tables for Word and LaTeX.
        labels: The user's replacements for names and titles.
    """

    ingredient: str | None
    manuscript: bool
    labels: Labels


def build_report_options(
    settings: RunSettings, dataset: Dataset, entries: Sequence[ModelEntry]
) -> ReportOptions:
    """Validate a run's report settings against its data and models.

    Args:
        settings: The run's settings.
        dataset: The rows, whose columns the settings may name.
        entries: The models, which `settings.labels` may name.

    Returns:
        The options.

    Raises:
        InputError: If the settings conflict, name an unknown ingredient or duplicate a name.
    """
    if settings.manuscript and not settings.report:
        raise InputError("manuscript=true adds to the report, so leave out report=false.")
    labels = Labels(settings.labels, dataset.schema, {entry.key: entry.label for entry in entries})
    return ReportOptions(resolve_ingredient(settings, dataset), settings.manuscript, labels)
