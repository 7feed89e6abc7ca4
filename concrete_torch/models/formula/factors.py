"""The factors of a formula's terms: a few transforms of each input, ratio and total.

Within the training ranges every factor is finite and non-negative. A term has at most one factor of
the age, so the sign of its coefficient determines whether it increases with age.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import AGGREGATES, BINDERS, INGREDIENTS
from concrete_torch.data.features import Encoder, Feature
from concrete_torch.data.schema import Schema
from concrete_torch.data.units import get_base_factor
from concrete_torch.models.formula.expression import (
    Expression,
    chain_operands,
    count_nodes,
    evaluate_expression,
    round_significant,
)

# An input may be a divisor only if its minimum exceeds this fraction of its median.
_MIN_DIVISOR_FRACTION = 0.1
# An input whose maximum reaches this multiple of its median gets no linear factor.
_MAX_LINEAR_RATIO = 5.0
_CHOICES_PER_INPUT = 12
# For each of the two input slots: the number of "unused" choices per choice of an input.
_UNUSED_SLOT_ODDS = (0.04, 0.25)
_UNUSED_AGE_CHOICE_COUNT = 5
# The values of c, in days, for 1 / (t + c) and for ACI 209's t / (t + c).
_DECAY_DAYS, _HALF_TIME_DAYS = (2, 10), (1, 3, 10)


class Factor(NamedTuple):
    """The quotient of two expressions, in which None stands for 1."""

    numerator: Expression | None = None
    denominator: Expression | None = None
    age_sign: int = 0  # 1 if the factor increases with age, -1 if it decreases

    @property
    def length(self) -> int:
        """The node count, including the operations that join the factor to a term."""
        operands = self.numerator, self.denominator
        return sum(count_nodes(operand) + 1 for operand in operands if operand is not None)

    def compute_values(self, values: Floats) -> Floats:
        """Evaluate the factor on `values` [rows, inputs]."""
        return evaluate_expression(build_term(1.0, [self]), values)


def build_term(coefficient: float, factors: list[Factor]) -> Expression:
    """Multiply `coefficient` by `factors`, and cancel the operands that occur on both sides."""
    numerators = [factor.numerator for factor in factors if factor.numerator is not None]
    denominators = [factor.denominator for factor in factors if factor.denominator is not None]
    for operand in list(numerators):
        if operand in denominators:
            numerators.remove(operand)
            denominators.remove(operand)
    numerator = chain_operands("*", [coefficient, *_merge_duplicates(numerators)])
    if not denominators:
        return numerator
    return ("/", numerator, chain_operands("*", _merge_duplicates(denominators)))


def _merge_duplicates(operands: list[Expression]) -> list[Expression]:
    """Replace a repeated operand by its square. No operand occurs more than twice."""

    def square_operand(x: Expression) -> Expression:
        return x[1] if isinstance(x, tuple) and x[0] == "sqrt" else ("square", x)

    return [square_operand(x) if count > 1 else x for x, count in Counter(operands).items()]


@dataclass(frozen=True)
class FactorLibrary:
    """The factors available for one table, and those that each slot of a term may take."""

    factors: list[Factor]  # the first is the constant 1
    slot_choices: list[list[int]]  # indices in `factors`; if the age varies, its slot is last

    @classmethod
    def from_table(cls, values: Floats, schema: Schema, encoder: Encoder) -> Self:
        """Build the factors from the training `values` [rows, inputs], with no missing values."""
        factors, age = [Factor()], schema.age_index
        if age is not None and not 0 <= values[:, age].min() < values[:, age].max():
            age = None

        def register_factors(new_factors: list[Factor]) -> list[int]:
            factors.extend(new_factors)
            return list(range(len(factors) - len(new_factors), len(factors)))

        choices, min_values = [], values.min(0, keepdims=True)
        for feature in encoder.features:
            if age in (*feature.numerator, *feature.denominator):
                continue
            x = build_feature_expression(feature, schema, encoder, min_values)
            may_be_zero = _is_optional(feature, schema) or not evaluate_expression(x, min_values)[0]
            transforms = _generate_input_factors(x, evaluate_expression(x, values), may_be_zero)
            indices = register_factors(list(transforms))
            # Each input has the same number of choices, regardless of its number of factors.
            choices += sorted((indices * _CHOICES_PER_INPUT)[:_CHOICES_PER_INPUT])
        slot_choices = [
            choices + [0] * math.ceil(odds * len(choices) or 1) for odds in _UNUSED_SLOT_ODDS
        ]
        if age is not None:
            units_per_day = 1 / get_base_factor(schema.inputs[age].unit)
            indices = register_factors(_build_age_factors(("input", age), units_per_day))
            slot_choices.append([0] * _UNUSED_AGE_CHOICE_COUNT + indices)
        return cls(factors, slot_choices)


def build_feature_expression(
    feature: Feature, schema: Schema, encoder: Encoder, min_values: Floats
) -> Expression:
    """Express `feature` without its logarithm. `min_values` [1, inputs] has the inputs' minima."""
    if feature.level is not None:
        return ("is", feature.numerator[0], feature.level)
    # Contents in different units are summed in the unit of the first.
    unit_factor = encoder.factors[(feature.denominator or feature.numerator)[0]]

    def build_sum(indices: tuple[int, ...]) -> Expression:
        operands: list[Expression] = []
        for index in indices:
            multiplier = round_significant(encoder.factors[index] / unit_factor, 4)
            column = ("input", index)
            operands.append(column if multiplier == 1 else ("*", multiplier, column))
        if len(indices) == 1:
            return operands[0]
        return ("derived", _get_sum_name(indices, schema), chain_operands("+", operands))

    if not feature.denominator:
        return build_sum(feature.numerator)
    denominator = build_sum(feature.denominator)
    if evaluate_expression(denominator, min_values)[0] <= 0:
        lower_bound = round_significant(feature.min_denominator / unit_factor, 1)
        denominator = ("max", denominator, lower_bound)
    return ("derived", "", ("/", build_sum(feature.numerator), denominator))


def _get_sum_name(indices: tuple[int, ...], schema: Schema) -> str:
    roles = {schema.inputs[index].role or "" for index in indices}
    if len(roles) == 1:
        return f"total {roles.pop()}"
    if roles <= set(BINDERS):
        return "binder" if "cement" in roles else "additions"
    if roles <= set(AGGREGATES):
        kinds = [kind for kind in ("recycled", "fine") if all(kind in role for role in roles)]
        return " ".join(["total", *kinds, "aggregate"])
    return "total mass" if "water" in roles else "admixtures"


def _is_optional(feature: Feature, schema: Schema) -> bool:
    """Return whether a new mix may omit the ingredient, even if every training mix contains it."""
    roles = {schema.inputs[index].role for index in feature.numerator}
    required_roles = {"cement", "water", "fine_aggregate", "aggregate"}
    return roles <= set(INGREDIENTS) and not roles & required_roles


def _generate_input_factors(x: Expression, values: Floats, may_be_zero: bool) -> Iterator[Factor]:
    """Yield the transforms of `x` that are finite and non-negative on its training `values`."""
    if not np.ptp(values):
        return
    if values.min() < 0:
        shift = round_significant(np.ptp(values) / 2 - 1.1 * values.min(), 2)
        x, values = ("+", x, shift), values + shift
    if len(np.unique(values)) == 2:
        yield Factor(x)
        return
    median = float(np.median(values[values > 0]))
    if values.min() > _MIN_DIVISOR_FRACTION * median and not may_be_zero:
        yield from (Factor(None, x), Factor(None, ("sqrt", x)))
    else:
        yield Factor(None, ("+", x, round_significant(median, 1)))
        for multiple in (0.3, 2):
            yield Factor(x, ("+", x, round_significant(multiple * median, 1)))
    yield Factor(("sqrt", x))
    if values.max() < _MAX_LINEAR_RATIO * median:
        yield Factor(x)


def _build_age_factors(age: Expression, units_per_day: float) -> list[Factor]:
    def add_days(days: float) -> Expression:
        return ("+", age, round_significant(days * units_per_day, 2))

    age_in_days = age if units_per_day == 1 else ("/", age, round_significant(units_per_day, 2))
    return [
        *(Factor(None, add_days(days), -1) for days in _DECAY_DAYS),
        *(Factor(age, add_days(days), 1) for days in _HALF_TIME_DAYS),
        Factor(("log", ("+", age_in_days, 1.0)), None, 1),
        Factor(("sqrt", age), None, 1),
    ]
