"""The report's methods paragraph, which a paper can quote."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

from concrete_torch import __version__
from concrete_torch.data.dataset import Dataset
from concrete_torch.evaluation.results import Evaluation
from concrete_torch.evaluation.splits import FORWARD, NO_FOLD
from concrete_torch.reporting.page import ReportPage

_LIBRARIES = ("torch", "scikit-learn", "numpy", "scipy", "pandas")


@dataclass(frozen=True)
class Provenance:
    """How a run's models were fitted.

    Attributes:
        method: One or more sentences about the models' settings.
        seed: The run's seed.
        device: The device of the fits.
        libraries: The name and version of each optional library that the run used.
    """

    method: str
    seed: int
    device: str
    libraries: tuple[str, ...] = ()


def describe_software(extra_libraries: Sequence[str] = ()) -> str:
    """List the versions of this package, Python and the main libraries, then `extra_libraries`."""
    versions = [f"concrete_torch {__version__}", f"Python {platform.python_version()}"]
    versions += [f"{name} {version(name)}" for name in _LIBRARIES]
    return ", ".join([*versions, *extra_libraries])


def add_methods_section(
    page: ReportPage, dataset: Dataset, evaluations: Sequence[Evaluation], provenance: Provenance
) -> None:
    """Add the methods. `dataset` must have its original column names, which its digest covers."""
    protocol = evaluations[0].protocol
    leakage_statement = (
        f"For {protocol.title}, scaling, imputation, early stopping and every choice used the "
        "training rows alone. "
    )
    page.add_section("Methods")
    page.add_paragraph(
        f"The data were {len(dataset):,} results of {dataset.mix_count:,} mixes from "
        f"{dataset.audit.source} (SHA-256 of the table as used: {dataset.digest}). The target "
        f"was '{dataset.schema.target.label}', and the inputs were "
        f"{', '.join(dataset.schema.names)}. Other test results and gross entry errors were "
        "excluded by rules applied once to the whole table. "
        f"{dataset.audit.grouping} {' '.join(map(_describe_folds, evaluations))} "
        f"{leakage_statement * protocol.has_test_rows}{provenance.method} The seed was "
        f"{provenance.seed}, for the folds and for every model. Software: "
        f"{describe_software(provenance.libraries)}; device: {provenance.device}."
    )


def _describe_folds(evaluation: Evaluation) -> str:
    protocol, fold_indices = evaluation.protocol, evaluation.model_results[0].fold_indices
    fold_count = int(fold_indices.max()) + 1
    noun = ("period" if protocol.name == FORWARD else "fold") + "s" * (fold_count > 1)
    return (
        f"For {protocol.title}, {(fold_indices != NO_FOLD).sum():,} rows were tested in "
        f"{fold_count} {noun} ({protocol.description})."
    )
