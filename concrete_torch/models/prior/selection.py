"""Selection of a table's prior: the packaged one, one fitted to another run's rows, or none.

A prior that was fitted to the table's rows would bias its cross-validation score. The package
therefore stores hashes of each source table's compositions, and the weights fitted without it.
"""

import base64
import json
from functools import cache
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import TypedDict

import numpy as np

from concrete_torch.arrays import Floats, Integers
from concrete_torch.data.column_roles import BINDERS
from concrete_torch.data.grouping.mixes import factorize_labels
from concrete_torch.data.schema import COMPRESSIVE, PROPERTIES, Schema, Target
from concrete_torch.data.units import get_base_factor, get_unit_kind
from concrete_torch.errors import InputError
from concrete_torch.models.ensemble.model import load
from concrete_torch.models.ensemble.settings import AUTO, NO_PRIOR
from concrete_torch.models.prior.fitting import SourceTable, fit_prior
from concrete_torch.models.prior.model import HIDDEN_UNIT_COUNT, Prior, PriorInputs
from concrete_torch.models.prior.overlap import describe_tests, find_overlapping_tests, sum_contents

PRIOR_FILE = "prior.json"
# The ridge towards the packaged weights, as an equivalent number of the other run's mixes.
_BASE_PRIOR_MIX_COUNT = 1.0
# The standard deviation of √MPa for which the penalties were tuned.
_REFERENCE_TARGET_STD = 1.2
# With more compositions than this, the expanded hashes would produce false matches.
_MAX_EXPANDED_COMPOSITIONS = 200
# A run is refused as a prior if more than this fraction of its tests are in the table.
_MAX_OVERLAP_FRACTION = 0.9

PriorSetting = str | Path | Prior | None


class _PackagedSource(TypedDict):
    credit: str
    weights_without: list[float]
    recipes: str  # the compositions' hashes, as little-endian uint32 in base64


class _PackagedPrior(TypedDict):
    weights: list[float]
    sources: dict[str, _PackagedSource]


def select_prior(
    setting: PriorSetting, values: Floats, targets: Floats, schema: Schema
) -> Prior | None:
    """Resolve the `prior` setting to a prior that was fitted to none of a table's rows.

    Args:
        setting: "auto" for the packaged prior, "none" or None for no prior, the path of another run
            or model file, or a `Prior`, which is returned unchanged.
        values: [rows, inputs], the table's inputs.
        targets: [rows], its targets.
        schema: Its roles and units.

    Returns:
        The prior, or None if none is requested or the packaged one does not apply.

    Raises:
        InputError: If `setting` is a path to no model, to one that is incompatible with the table,
            or to one that was trained on the same tests.
    """
    if isinstance(setting, Prior) or setting is None:
        return setting
    if str(setting).lower() == NO_PRIOR:
        return None
    if setting != AUTO:
        return _fit_prior_to_run(Path(setting), values, targets, schema)
    if schema.target.kind != COMPRESSIVE or _find_incompatibility(values, targets, schema):
        return None
    return load_packaged_prior(_list_candidate_hashes(values, schema))


def load_packaged_prior(hashes: Integers) -> Prior | None:
    """Load the weights fitted without the source that has any of `hashes`. None if several have."""
    packaged = _read_prior_file()
    sources = packaged["sources"]
    overlapping = [
        name
        for name, source in sources.items()
        if np.isin(np.frombuffer(base64.b64decode(source["recipes"]), "<u4"), hashes).any()
    ]
    if len(overlapping) > 1:
        return None
    weights = sources[overlapping[0]]["weights_without"] if overlapping else packaged["weights"]
    return Prior(tuple(weights), "; ".join(name for name in sources if name not in overlapping))


def hash_compositions(values: Floats, schema: Schema) -> Integers:
    """Hash each row's binder, water, sand and aggregate, rounded to 1 kg/m³, to 32 bits."""
    return _hash_sums(sum_contents(values, schema).values)


def build_source_table(
    values: Floats, targets: Floats, mix_indices: Integers, schema: Schema
) -> SourceTable:
    """Convert a table for `fit_prior`.

    Args:
        values: [rows, inputs].
        targets: [rows], not negative.
        mix_indices: [rows].
        schema: The roles and units.

    Returns:
        The network's inputs and targets.

    Raises:
        InputError: If the table does not provide the network's inputs.
    """
    inputs = PriorInputs.from_table(values, schema)
    if inputs is None:
        raise InputError(
            f"A prior cannot be fitted to the columns {', '.join(schema.names)}. Include the "
            "cement and the water (or their ratio), and give the age a unit of time."
        )
    sqrt_targets = np.sqrt(targets * get_base_unit_factor(schema.target))
    return SourceTable(inputs.compute_scores(values), sqrt_targets, mix_indices)


def get_base_unit_factor(target: Target) -> float:
    """Look up the conversion of a target to its base unit, such as psi to MPa.

    Args:
        target: The target column.

    Returns:
        The multiplier, or 1 if the target's unit is not recognised for its property.
    """
    return get_base_factor(target.unit) if _has_convertible_unit(target) else 1.0


def _list_candidate_hashes(values: Floats, schema: Schema) -> Integers:
    """Return the hashes that these rows may have had before conversion from kg/m³ and rounding."""
    sums = sum_contents(values, schema)
    is_converted = any(schema.mass_factors[k] != 1 for k in schema.get_mass_indices(BINDERS))
    if not is_converted or len(np.unique(sums.values, axis=0)) > _MAX_EXPANDED_COMPOSITIONS:
        return _hash_sums(sums.values)
    offsets = product(*((-error, 0, error) for error in sums.errors.clip(max=1)))
    distinct = np.unique(sums.values, axis=0)
    return np.concatenate([_hash_sums(distinct + offset) for offset in offsets])


def _hash_sums(sums: Floats) -> Integers:
    hashes = np.zeros(len(sums), np.uint64)
    for column in sums.T:
        # The offset moves the rounding boundary away from values such as x.5, which are common.
        rounded = np.abs(column + 0.26).clip(max=1e9).round()
        hashes = (hashes + rounded.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return (hashes >> np.uint64(32)).astype(np.int64)


@cache
def _read_prior_file() -> _PackagedPrior:
    content: _PackagedPrior = json.loads(files(__package__).joinpath(PRIOR_FILE).read_text("utf-8"))
    return content


def _has_convertible_unit(target: Target) -> bool:
    kind = get_unit_kind(target.unit)
    return kind is not None and kind == PROPERTIES[target.kind].unit_kind


def _find_incompatibility(values: Floats, targets: Floats, schema: Schema) -> str | None:
    """Return the reason why no prior applies to the table, or None."""
    if PriorInputs.from_table(values, schema) is None:
        return "lacks the cement and the water (or their ratio), or the unit of its ages"
    if targets.min() < 0:
        return f"has negative values of '{schema.target.name}'"
    if schema.target.kind == COMPRESSIVE and not _has_convertible_unit(schema.target):
        return f"does not give the unit of '{schema.target.name}'"
    return None


def _check_compatibility(path: Path, source_target: Target, target: Target) -> None:
    """Raise `InputError` unless both targets are the same property in convertible units."""
    is_convertible = _has_convertible_unit(source_target) and _has_convertible_unit(target)
    is_same_column = (source_target.name, source_target.unit) == (target.name, target.unit)
    if source_target.kind != target.kind or not (is_convertible or is_same_column):
        raise InputError(
            f"prior={path} predicts '{source_target.label}', but this table's target is "
            f"'{target.label}'. Name a run with the same target, or set prior=none."
        )


def _fit_prior_to_run(path: Path, values: Floats, targets: Floats, schema: Schema) -> Prior:
    """Fit a prior to the training rows of the model at `path`. It retains none of those rows."""
    model = load(path)
    domain, source_schema = model.domain, model.schema
    source_values, source_targets = domain.training_inputs.numpy(), domain.training_targets.numpy()
    _check_compatibility(path, source_schema.target, schema.target)
    tables = {
        "this table": (values, targets, schema),
        "its table": (source_values, source_targets, source_schema),
    }
    for label, table in tables.items():
        if reason := _find_incompatibility(*table):
            raise InputError(
                f"prior={path} cannot be used: {label} {reason}. Correct that, or set prior=none."
            )
    source_factor = get_base_unit_factor(source_schema.target)
    is_overlapping = find_overlapping_tests(
        describe_tests(source_values, source_targets, source_schema, source_factor),
        describe_tests(values, targets, schema, get_base_unit_factor(schema.target)),
    )
    # A mix with a test in both tables would bias the cross-validation score.
    mix_indices = domain.mix_indices.numpy()
    keep_mask = ~np.isin(mix_indices, mix_indices[is_overlapping])
    if is_overlapping.mean() > _MAX_OVERLAP_FRACTION or not keep_mask.any():
        raise InputError(
            f"prior={path} was trained on the tests in this table ({is_overlapping.mean():.0%} of "
            "its rows match). Name another run, or set prior=auto."
        )
    mix_indices = factorize_labels(mix_indices[keep_mask])
    source = build_source_table(
        source_values[keep_mask], source_targets[keep_mask], mix_indices, source_schema
    )
    mix_count, is_strength = int(mix_indices.max()) + 1, schema.target.kind == COMPRESSIVE
    base_prior = (
        load_packaged_prior(_list_candidate_hashes(values, schema)) if is_strength else None
    )
    scale = 1.0 if is_strength else float(source.sqrt_targets.std() or 1.0) / _REFERENCE_TARGET_STD
    source = source._replace(sqrt_targets=source.sqrt_targets / scale)
    weights = np.array(
        fit_prior([source], _BASE_PRIOR_MIX_COUNT / mix_count, base_prior, is_strength)
    )
    weights[-HIDDEN_UNIT_COUNT - 1 :] *= scale
    return Prior(tuple(weights.tolist()), f"{mix_count:,} mixes of {path.name}")
