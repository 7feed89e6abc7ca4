"""Classification of a model's inputs into materials and inputs derived from materials."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from concrete_torch.arrays import Floats, Integers
from concrete_torch.data.column_names import (
    describes_material,
    get_candidate_roles,
    infer_addition_role,
    is_condition_name,
)
from concrete_torch.data.column_roles import AGGREGATES, BINDERS, INGREDIENTS, POWDERS, TOTALS
from concrete_torch.data.schema import Column, Schema
from concrete_torch.data.units import get_base_factor
from concrete_torch.mix_design.materials.catalog import Material, MaterialCatalog, MaterialProperty
from concrete_torch.mix_design.materials.contents import (
    MIN_DENOMINATOR,
    ContentConverter,
    DosingBasis,
    MassExpression,
    get_dosing,
    is_mass_content,
)

# An expression explains a column if its RMSE is below this fraction of the column's standard
# deviation.
_MAX_RELATIVE_RMSE = 0.05
# A material is a term of a fitted expression if it contributes more than this fraction.
_MIN_TERM_FRACTION = 0.02
# Specific gravities are typical values, so the coefficients of a sum may differ from 1 by this.
_SUM_COEFFICIENT_TOLERANCE = 0.15
# An exact sum is preferred if its residual is at most this multiple of the least-squares one.
_MAX_EXACT_RESIDUAL_RATIO = 1.5
_AMBIGUOUS_UNITS = ("%", "unknown")


class _ExpressionFit(NamedTuple):
    expression: MassExpression
    is_accurate: bool


def classify_inputs(
    schema: Schema, catalog: MaterialCatalog, training_inputs: Floats
) -> tuple[ContentConverter, dict[int, MassExpression]]:
    """Find the inputs that are materials, and those that are functions of the materials.

    Args:
        schema: The model's schema.
        catalog: The properties of the materials.
        training_inputs: [rows, inputs], in the model's units.

    Returns:
        A converter for the materials, and by index the expression for each derived input, such as
        total binder or water/binder.

    Raises:
        InputError: If several rows of `catalog` match a column equally well.
    """
    columns = schema.inputs
    is_age = np.arange(len(columns)) == schema.age_index
    compositions = np.unique(np.where(is_age, 0, training_inputs), axis=0)
    numeric_indices = [
        index
        for index, column in enumerate(columns)
        if column.role not in ("age", "category", "air")
    ]
    candidates = {}
    for index in numeric_indices:
        material = catalog.get_material(columns[index])
        if _may_be_material(columns[index], material, compositions[:, index]):
            candidates[index] = material
    materials = {
        index: material
        for index, material in candidates.items()
        if columns[index].role in INGREDIENTS and is_mass_content(columns[index])
    }
    # A table may have one material twice, as in kg/m³ and in % of binder. It counts once, in the
    # column with the highest priority.
    remaining_indices = candidates.keys() - materials.keys()
    for index in sorted(remaining_indices, key=lambda index: _get_priority(columns[index], index)):
        converter = ContentConverter(schema, materials)
        expression, is_accurate = _fit_expression(converter, compositions, index)
        if not (is_accurate and _is_duplicate(converter, expression, compositions, columns[index])):
            materials[index] = candidates[index]

    converter = ContentConverter(schema, materials)
    derived_inputs = {}
    for index in numeric_indices:
        if index not in materials:
            expression, is_accurate = _fit_expression(converter, compositions, index)
            if is_accurate or index in candidates or columns[index].role in TOTALS:
                derived_inputs[index] = expression
    return converter, derived_inputs


def _may_be_material(column: Column, material: Material, values: Floats) -> bool:
    if column.role is not None:
        return column.role in INGREDIENTS
    if column.unit is not None and column.unit not in _AMBIGUOUS_UNITS:
        return get_dosing(column) is not None
    is_in_catalog = not (np.isnan(material.specific_gravity) and np.isnan(material.carbon))
    # An optional material is 0 in some mixes, but is not a 0/1 indicator.
    is_optional = np.mean(values == 0) >= 0.1 and values.max() != 1
    is_percentage_dose = column.unit is not None and not describes_material(column.name)
    is_dose = (is_optional or is_percentage_dose) and not is_condition_name(column.name)
    has_material_name = column.unit is None and bool(get_candidate_roles(column.name))
    return bool(is_in_catalog or is_dose or has_material_name)


def _get_priority(column: Column, index: int) -> tuple[bool, bool, bool, int]:
    """Return a sort key that prefers a valid unit, then a role, then an absolute content."""
    dosing = get_dosing(column)
    is_relative = dosing is None or dosing.basis is not DosingBasis.CONCRETE
    return dosing is None, column.role is None, is_relative, index


def _fit_expression(
    converter: ContentConverter, compositions: Floats, index: int
) -> _ExpressionFit:
    """Fit the sum or ratio of masses that best explains the column at `index`."""
    input_count = compositions.shape[1]
    if not converter.indices:
        return _ExpressionFit(MassExpression(np.zeros(input_count)), False)
    masses = np.nan_to_num(converter.compute_masses(compositions))
    values = compositions[:, index]
    fits = []
    for denominator in (None, *_list_denominators(converter)):
        terms = masses[:, converter.indices]
        if denominator is not None:
            terms = terms / np.maximum(masses @ denominator, MIN_DENOMINATOR)[:, None]
        numerator = np.zeros(input_count)
        numerator[converter.indices], residual = _fit_coefficients(terms, values)
        fits.append((residual / np.sqrt(len(compositions)), MassExpression(numerator, denominator)))
    rmse, expression = min(fits, key=lambda fit: fit[0])
    has_enough_rows = len(compositions) > 2 * len(converter.indices)
    is_accurate = has_enough_rows and rmse < _MAX_RELATIVE_RMSE * values.std()
    return _ExpressionFit(expression, bool(is_accurate))


def _list_denominators(converter: ContentConverter) -> list[Floats]:
    """Return the sums that a ratio column may be divided by, each as coefficients [inputs].

    A table's definition of binder may include its fillers, or omit one of its additions.
    """
    role_groups = (BINDERS, POWDERS, ("cement",), AGGREGATES)
    sums = [converter.get_role_weights(roles) for roles in role_groups]
    omissions = np.eye(len(sums[0]))[converter.get_role_weights(POWDERS[1:]) > 0]
    sums += [np.maximum(total - omitted, 0) for total in sums[:2] for omitted in omissions]
    return list({total.tobytes(): total for total in sums}.values())


def _fit_coefficients(terms: Floats, values: Floats) -> tuple[Floats, float]:
    """Return non-negative coefficients that give `values` from `terms`, and the residual norm.

    An exact sum is preferred where it fits about as well. A column's rounding would otherwise bias
    the coefficients, and a limit on that column would let the true ratio exceed its maximum.
    """
    coefficients, residual = nnls(terms, values)
    contributions = coefficients * terms.mean(0)
    is_term = contributions > 1e-3 * contributions.sum()
    for scale in (1.0, 100.0, 1 / get_base_factor("lb/yd³")):
        exact = scale * (np.round(coefficients / scale) == 1) * is_term
        exact_residual = np.linalg.norm(terms @ exact - values)
        if exact_residual <= _MAX_EXACT_RESIDUAL_RATIO * residual:
            return exact, float(exact_residual)
    return coefficients, residual


def _is_duplicate(
    converter: ContentConverter, expression: MassExpression, compositions: Floats, column: Column
) -> bool:
    """Return whether `column` repeats the materials of other columns.

    An accurate `expression` is not sufficient: an admixture may be proportional to the cement.
    """
    mean_masses = np.nan_to_num(converter.compute_masses(compositions)).mean(0)
    contributions = expression.numerator * mean_masses
    term_indices = np.flatnonzero(contributions > _MIN_TERM_FRACTION * contributions.sum())
    # Two sizes of one aggregate may be proportional and are still two materials, so require a sum.
    is_sum = _is_unweighted_sum(converter, expression, term_indices, column)
    has_unknown_unit = get_dosing(column) is None
    if column.role is not None:
        # A column named "SCM" may be the sum of additions of any kind.
        is_scm = infer_addition_role(column.name) == column.role == "other_binder"
        roles = POWDERS[1:] if is_scm else (column.role,)
        has_same_role = all(converter.schema.inputs[index].role in roles for index in term_indices)
        return has_same_role and (has_unknown_unit or is_sum)
    # With no role, a copy of one content may be a second material that is dosed equally.
    is_copy = expression.denominator is None and len(term_indices) < 2
    return has_unknown_unit or (is_sum and not is_copy)


def _is_unweighted_sum(
    converter: ContentConverter, expression: MassExpression, term_indices: Integers, column: Column
) -> bool:
    """Return whether each term's coefficient is about 1, after conversion of the column's unit."""
    if (dosing := get_dosing(column)) is None:
        return False
    coefficients = expression.numerator[term_indices] * get_base_factor(column.unit)
    if dosing.litres is not None:
        gravities = converter.get_property(MaterialProperty.SPECIFIC_GRAVITY)
        coefficients = coefficients * dosing.litres * gravities[term_indices]
    return bool(np.all(np.abs(coefficients - 1) < _SUM_COEFFICIENT_TOLERANCE))
