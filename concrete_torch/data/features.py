"""Feature engineering: imputation, derived ratios, and scaling of the inputs and the target.

Every transform is fitted on training rows, and is simple enough to be exported as a formula.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data.column_roles import (
    ADMIXTURES,
    AGGREGATES,
    BINDERS,
    FINE_AGGREGATES,
    INGREDIENTS,
    RECYCLED_AGGREGATES,
)
from concrete_torch.data.columns import Missing
from concrete_torch.data.schema import Schema, Target
from concrete_torch.data.units import get_base_factor

# Real tables have rows with no water or no binder, so a denominator is clamped to this fraction of
# its mean.
_MIN_DENOMINATOR_FRACTION = 0.1
# Standardized features saturate at this value, which limits the effect of an outlier.
SOFT_LIMIT = 3.0
# Rows are encoded in chunks, so that the temporary arrays stay in cache.
_CHUNK_SIZE = 4096


@dataclass(frozen=True)
class Feature:
    """One model input, computed from a table's columns.

    With r = sum(numerator) / max(sum(denominator), min_denominator), its value is r, or
    log(max(r, 0) + log_shift) if `log_shift` is set.

    Attributes:
        name: The display name.
        numerator: The indices of the columns in the numerator.
        denominator: The indices of the columns in the denominator. If empty, there is no division.
        min_denominator: The lower clamp of the denominator.
        log_shift: The offset inside the logarithm, or None for no logarithm.
        level: A category code. If set, the feature is its one-hot indicator in `numerator`.
    """

    name: str
    numerator: tuple[int, ...]
    denominator: tuple[int, ...] = ()
    min_denominator: float = 0.0
    log_shift: float | None = None
    level: int | None = None

    def compute_values(self, values: Floats) -> Floats:
        """Evaluate the feature.

        Args:
            values: [rows, columns], imputed and in common units.

        Returns:
            The unscaled feature, of shape [rows].
        """
        result: Floats = values[:, self.numerator].sum(1)
        if self.level is not None:
            return (result == self.level).astype(float)
        if self.denominator:
            result = result / np.maximum(values[:, self.denominator].sum(1), self.min_denominator)
        return result if self.log_shift is None else np.log(np.maximum(result, 0) + self.log_shift)


@dataclass(frozen=True)
class Encoder:
    """The transform from a table's values to a model's features.

    Each feature f becomes z = (f - mean) / scale, and then z / sqrt(1 + (z / soft_limit)²).

    Attributes:
        fill_values: The replacement of a missing value in each column.
        features: The features to compute.
        mean: The offset of each feature.
        scale: The divisor of each feature.
        soft_limit: The value at which z saturates, or None for no saturation.
        factors: The multiplier of each column, which brings the contents to one unit.
    """

    fill_values: tuple[float, ...]
    features: tuple[Feature, ...]
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    soft_limit: float | None
    factors: tuple[float, ...]

    @classmethod
    def fit_min_max(cls, values: Floats, schema: Schema) -> Self:
        """Fit the encoding of the published baselines: each raw column, scaled to [-1, 1].

        Args:
            values: The training rows, [rows, columns].
            schema: Their columns.

        Returns:
            The encoder.
        """
        fill_values = compute_fill_values(values, schema)
        imputed = np.where(np.isnan(values), fill_values, values)
        features, columns = _drop_constant(list(_build_column_features(schema, False)), imputed)
        low, high = columns.min(0), columns.max(0)
        mean, scale = (high + low) / 2, np.where(high > low, (high - low) / 2, 1.0)
        scaling = tuple(mean.tolist()), tuple(scale.tolist())
        return cls(fill_values, features, *scaling, None, (1.0,) * len(fill_values))

    @classmethod
    def fit_derived(cls, values: Floats, schema: Schema) -> Self:
        """Fit standardized columns, log age and mix ratios such as water/binder.

        Args:
            values: The training rows, [rows, columns].
            schema: Their columns.

        Returns:
            The encoder.
        """
        encoder = cls.fit_imputation(values, schema)
        converted = encoder._convert_values(values)
        features = list(_build_column_features(schema, log_age=True))
        features += _build_ratios(converted, schema)
        return encoder._add_standardized(features, converted)

    @classmethod
    def fit_imputation(cls, values: Floats, schema: Schema) -> Self:
        """Fit only the imputation and the unit factors.

        Args:
            values: The training rows, [rows, columns].
            schema: Their columns.

        Returns:
            An encoder with no features.
        """
        factors = tuple(factor or 1.0 for factor in schema.mass_factors)
        return cls(compute_fill_values(values, schema), (), (), (), SOFT_LIMIT, factors)

    def add_totals(self, values: Floats, schema: Schema) -> Self:
        """Add the total aggregate and the dry mass, which a series of mixes often holds constant.

        Args:
            values: The training rows, [rows, columns].
            schema: Their columns.

        Returns:
            The extended encoder.
        """
        binder, aggregates = schema.get_mass_indices(BINDERS), schema.get_mass_indices(AGGREGATES)
        totals = [Feature("aggregates", aggregates)] * (len(aggregates) > 1)
        totals += [Feature("dry mass", binder + aggregates)] * bool(binder and aggregates)
        return self._add_standardized(totals, self._convert_values(values)) if totals else self

    def add_features(
        self, features: Iterable[Feature], mean: Iterable[float], scale: Iterable[float]
    ) -> Self:
        """Append features with a given scaling.

        Args:
            features: The new features.
            mean: Their offsets.
            scale: Their divisors.

        Returns:
            The extended encoder.
        """
        mean, scale = (*self.mean, *mean), (*self.scale, *scale)
        return replace(self, features=(*self.features, *features), mean=mean, scale=scale)

    def _add_standardized(self, candidates: list[Feature], converted: Floats) -> Self:
        features, columns = _drop_constant(candidates, converted)
        # Rounding noise in a constant feature must not be amplified.
        scale = np.where(_find_nonconstant(columns), columns.std(0), 1.0)
        return self.add_features(features, columns.mean(0).tolist(), scale.tolist())

    @property
    def names(self) -> list[str]:
        """The features' names."""
        return [feature.name for feature in self.features]

    def find_feature_index(self, column: int | None) -> int | None:
        """Find the feature that depends on one column alone.

        Args:
            column: The column's index.

        Returns:
            The feature's index, or None if there is none.
        """
        matches = (f.numerator == (column,) and not f.denominator for f in self.features)
        return next((index for index, is_match in enumerate(matches) if is_match), None)

    def impute_missing(self, values: Floats) -> Floats:
        """Replace NaN with `fill_values`.

        Args:
            values: [rows, columns].

        Returns:
            A copy with no NaN.
        """
        return np.where(np.isnan(values), self.fill_values, values)

    def _convert_values(self, values: Floats) -> Floats:
        converted = self.impute_missing(values)
        converted *= self.factors
        return converted

    def compute_features(self, values: Floats) -> Floats:
        """Compute the features without scaling them.

        Args:
            values: [rows, columns].

        Returns:
            [rows, features].
        """
        return _compute_features(self.features, self._convert_values(values))

    def __call__(self, values: Floats) -> Floats:
        """Encode `values` [rows, columns] as scaled features [rows, features]."""
        encoded = np.empty((len(values), len(self.features)))
        for start in range(0, len(values), _CHUNK_SIZE):
            chunk = self.compute_features(values[start : start + _CHUNK_SIZE])
            chunk -= self.mean
            chunk /= self.scale
            if self.soft_limit is not None:
                # The clip keeps the square finite. `np.hypot` would be several times slower.
                chunk.clip(-1e150, 1e150, out=chunk)
                chunk /= np.sqrt(1 + np.square(chunk / self.soft_limit))
            encoded[start : start + _CHUNK_SIZE] = chunk
        return encoded


@dataclass(frozen=True)
class TargetScale:
    """The transform of the target: (g(y) - mean) / scale, where g is the square root or identity.

    Attributes:
        mean: The offset.
        scale: The divisor.
        uses_sqrt: Whether g is the square root.
        max_value: The physical upper bound, to which the inverse transform clamps.
    """

    mean: float
    scale: float
    uses_sqrt: bool = False
    max_value: float | None = None

    @classmethod
    def fit_min_max(cls, targets: Floats) -> Self:
        """Fit a linear map to [-1, 1].

        Args:
            targets: The training targets.

        Returns:
            The transform.
        """
        return cls(float(targets.max() + targets.min()) / 2, float(np.ptp(targets)) / 2 or 1.0)

    @classmethod
    def fit_standardized(cls, targets: Floats, target: Target) -> Self:
        """Standardize, after a square root that stabilizes the variance of a nonnegative target.

        Args:
            targets: The training targets.
            target: Their description, which gives the upper bound.

        Returns:
            The transform.
        """
        uses_sqrt, bound = bool(targets.min() >= 0), target.bounds[1]
        values = np.sqrt(targets) if uses_sqrt else targets
        scale = float(values.std()) if np.ptp(values) else 1.0
        max_value = bound if targets.max() <= bound < np.inf else None
        return cls(float(values.mean()), scale, uses_sqrt, max_value)

    @property
    def error_unit(self) -> float:
        """The derivative of the inverse transform at 0: a scaled error of 1, in target units."""
        return self.scale * (2 * self.mean if self.uses_sqrt else 1)

    def __call__(self, targets: Floats) -> Floats:
        """Transform `targets` to the fitted scale."""
        return ((np.sqrt(targets) if self.uses_sqrt else targets) - self.mean) / self.scale

    def inverse_transform(self, scaled: Floats) -> Floats:
        """Transform model outputs to the target's unit.

        Args:
            scaled: Values on the fitted scale.

        Returns:
            Values of the same shape.
        """
        values = scaled * self.scale + self.mean
        values = np.maximum(values, 0) ** 2 if self.uses_sqrt else values
        return values if self.max_value is None else np.minimum(values, self.max_value)


def compute_fill_values(values: Floats, schema: Schema) -> tuple[float, ...]:
    """Compute the replacement of a missing value in each column.

    It is the median, or a category's mode, unless the column's `missing` is zero. If that is not
    set, an optional ingredient takes 0, except where its column has both zeros and missing values.

    Args:
        values: The training rows, [rows, columns].
        schema: Their columns.

    Returns:
        One value for each column.
    """
    fill_values = []
    for index, (cells, column) in enumerate(zip(values.T, schema.inputs, strict=True)):
        present = cells[~np.isnan(cells)]
        is_optional = column.role in INGREDIENTS and index not in schema.required_indices
        defaults_to_zero = is_optional and (present.all() or len(present) == len(cells))
        is_zero = defaults_to_zero if column.missing is None else column.missing is Missing.ZERO
        if is_zero or not len(present):
            fill_values.append(0.0)
        elif column.categories:
            codes, counts = np.unique(present, return_counts=True)
            fill_values.append(float(codes[counts.argmax()]))
        else:
            fill_values.append(float(np.median(present)))
    return tuple(fill_values)


def _build_column_features(schema: Schema, log_age: bool) -> Iterator[Feature]:
    for index, column in enumerate(schema.inputs):
        if column.categories:
            for level, label in enumerate(column.categories):
                yield Feature(f"{column.name} = {label}", (index,), level=level)
        elif log_age and column.role == "age":
            one_day = 1 / get_base_factor(column.unit)
            yield Feature(f"log {column.name}", (index,), log_shift=one_day)
        else:
            yield Feature(column.name, (index,))


def _build_ratios(values: Floats, schema: Schema) -> Iterator[Feature]:
    """Yield the mix ratios for which `schema` has the roles."""
    get_indices = schema.get_mass_indices
    cement, water, binder = get_indices(["cement"]), get_indices(["water"]), get_indices(BINDERS)
    aggregates, total_binder = get_indices(AGGREGATES), get_indices(["binder"])
    if len(binder) > 1 and not total_binder:
        yield Feature("binder", binder)
    binder = binder if cement else total_binder[:1] or binder
    admixtures = get_indices(["superplasticizer"]) or get_indices(ADMIXTURES)
    for name, numerator, denominator, is_log in (
        ("log water/binder", water, binder, True),
        ("cement/water", cement, water, False),
        ("additions/binder", get_indices(BINDERS[1:]), binder, False),
        ("admixture/binder", admixtures, binder, False),
        ("log aggregate/binder", aggregates, binder, True),
        ("fine/aggregate", get_indices(FINE_AGGREGATES), aggregates, False),
        ("recycled/aggregate", get_indices(RECYCLED_AGGREGATES), aggregates, False),
    ):
        dividend, divisor = (float(values[:, i].sum(1).mean()) for i in (numerator, denominator))
        if dividend > 0 and divisor > 0 and numerator != denominator:
            shift = _MIN_DENOMINATOR_FRACTION * dividend / divisor if is_log else None
            yield Feature(name, numerator, denominator, _MIN_DENOMINATOR_FRACTION * divisor, shift)
    if aggregates and binder and water:
        yield Feature("total mass", (*binder, *water, *aggregates))


def _compute_features(features: Sequence[Feature], values: Floats) -> Floats:
    """Return [rows, features], filled in place to avoid a second copy of a long table."""
    columns = np.empty((len(values), len(features)))
    for index, feature in enumerate(features):
        columns[:, index] = feature.compute_values(values)
    return columns


def _drop_constant(features: list[Feature], values: Floats) -> tuple[tuple[Feature, ...], Floats]:
    """Return the nonconstant features, or else the first one, and their values."""
    columns = _compute_features(features, values)
    keep_mask = _find_nonconstant(columns)
    indices = np.flatnonzero(keep_mask) if keep_mask.any() else np.array([0])
    return tuple(features[i] for i in indices), columns if keep_mask.all() else columns[:, indices]


def _find_nonconstant(columns: Floats) -> Mask:
    low, high = columns.min(0), columns.max(0)
    return high - low > 1e-9 * np.maximum(high, -low)
