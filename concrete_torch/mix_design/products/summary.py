"""The tables of a product range's workbook, in the displayed units."""

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data.column_names import quote_names
from concrete_torch.errors import InputError
from concrete_torch.mix_design.problem import DesignProblem, Objective
from concrete_torch.mix_design.products.design import ProductDesign
from concrete_torch.mix_design.products.reader import Product
from concrete_torch.mix_design.results.descriptions import (
    describe_adjustments,
    describe_calculation,
    describe_comparison,
    describe_conditions,
    describe_current_mix_input,
    describe_exposure,
    describe_scope,
)
from concrete_torch.mix_design.results.proposals import Design, build_mix_table
from concrete_torch.mix_design.results.recommendation import is_current_mix_sufficient
from concrete_torch.mix_design.results.savings import list_unmet_requirements
from concrete_torch.mix_design.results.unit_conversion import (
    convert_mix_values,
    get_header,
    get_objective_conversion,
)
from concrete_torch.mix_design.search.steps import Step, find_new_materials

_KILOGRAMS_PER_TONNE, _POUNDS_PER_SHORT_TON = 1000, 2000


class ProductStatus(StrEnum):
    """The result for a product. The values are those of the column `Status`."""

    SAVING = "saving"
    KEEP = "keep today's mix"
    BELOW_SPECIFICATION = "today's mix falls short"
    UNCERTAIN = "today's mix is not confirmed"
    NO_CURRENT_MIX = "no mix to compare with"
    FAILED = "not designed"


class ProductSummary(NamedTuple):
    """The content of a product range's workbook.

    Attributes:
        ranking: A row for each product, the largest yearly saving first and the failures last.
        mixes: A row for each product's current mix, cautious step and optimum, in the same order.
        details: The columns `Product` and `Detail`: the calculation steps of each product.
        assumptions: The statements that apply to every product.
        yearly_columns: The columns of `ranking` that have a total. The first one ranks it.
        brief_columns: The columns of `ranking` that fit a console.
    """

    ranking: pd.DataFrame
    mixes: pd.DataFrame
    details: pd.DataFrame
    assumptions: list[str]
    yearly_columns: list[str]
    brief_columns: list[str]


class _Savings(NamedTuple):
    """For one objective and 1 m³: today's value, and each step's saving. NaN is unknown."""

    current: float = math.nan
    optimum: float = math.nan
    cautious: float = math.nan


def summarize_products(results: Sequence[ProductDesign]) -> ProductSummary:
    """Rank the products by the yearly saving of their optimum, in carbon or cost.

    Args:
        results: The result of `design_products`.

    Returns:
        The tables to render.

    Raises:
        InputError: If no product was designed. The message has each distinct reason.
    """
    designs = [result.outcome for result in results if isinstance(result.outcome, Design)]
    if not designs:
        raise InputError(_describe_failures(results))
    first = designs[0].problem
    objectives = [first.objective, *(item for item in Objective if item is not first.objective)]
    savings = {
        objective: [_compute_savings(result.outcome, objective) for result in results]
        for objective in objectives
    }
    volumes = np.array([result.product.volume for result in results])
    optimum_savings = np.array([item.optimum for item in savings[first.objective]])
    is_failed = np.array([not isinstance(result.outcome, Design) for result in results])
    order = np.lexsort((-optimum_savings, -optimum_savings * volumes, is_failed))

    ranking = pd.DataFrame([_describe_product(first, result) for result in results])
    remarks = ranking[["New materials in the optimum", "Notes"]]
    ranking = ranking.drop(columns=remarks.columns)
    yearly_columns: list[str] = []
    for objective, rows in savings.items():
        values = np.array(rows)
        if objective is first.objective or not np.isnan(values).all():
            columns = _build_saving_columns(first, objective, values, volumes)
            ranking = ranking.assign(**columns)
            yearly_columns += list(columns)[:2]
    ranking = pd.concat([ranking, remarks], axis=1).iloc[order].reset_index(drop=True)
    is_ranked = ranking[yearly_columns[0]].notna()
    ranking.insert(0, "Rank", is_ranked.cumsum().where(is_ranked))

    ranked = [results[index] for index in map(int, order)]
    designed = [(product, design) for product, design in ranked if isinstance(design, Design)]
    details = {index: _list_details(design) for index, (_, design) in enumerate(designed)}
    common = [line for line in details[0] if all(line in lines for lines in details.values())]
    detail_rows = [
        (designed[index][0].name, line)
        for index, lines in details.items()
        for line in lines
        if line not in common
    ]
    return ProductSummary(
        ranking,
        pd.concat([_tabulate_mixes(*item) for item in designed], ignore_index=True),
        pd.DataFrame(detail_rows, columns=["Product", "Detail"]),
        common,
        yearly_columns,
        ["Rank", "Product", "Status", *yearly_columns[:2]],
    )


def _describe_failures(results: Sequence[ProductDesign]) -> str:
    names_by_message: dict[str, list[str]] = {}
    for product, error in results:
        names_by_message.setdefault(str(error), []).append(product.name)
    lines = [f"{quote_names(names)}: {message}" for message, names in names_by_message.items()]
    return "\n".join(["No product could be designed.", *lines])


def _get_status(outcome: Design | InputError) -> ProductStatus:
    if not isinstance(outcome, Design):
        return ProductStatus.FAILED
    if outcome.current_mix is None:
        return ProductStatus.NO_CURRENT_MIX
    problem, current_mix, optimum = outcome.problem, outcome.current_mix.mix, outcome.mixes[:1]
    if problem.compute_objective(optimum)[0] < problem.compute_objective(current_mix)[0]:
        return ProductStatus.SAVING
    if is_current_mix_sufficient(problem, current_mix, optimum):
        return ProductStatus.KEEP
    if list_unmet_requirements(problem, current_mix):
        return ProductStatus.BELOW_SPECIFICATION
    return ProductStatus.UNCERTAIN


def _find_cautious_index(design: Design) -> int | None:
    """Return the cautious step, which is the optimum if that is near and has no new material."""
    if Step.CAUTIOUS in design.steps:
        return design.steps.index(Step.CAUTIOUS)
    return None if design.current_mix is None or _list_new_materials(design) else 0


def _list_new_materials(design: Design) -> list[str]:
    if design.current_mix is None:
        return []
    problem = design.problem
    is_new = find_new_materials(problem, design.current_mix.mix, design.mixes[:1])[0]
    columns = problem.space.schema.inputs
    return [problem.units.convert_column(columns[index]).name for index in np.flatnonzero(is_new)]


def _compute_savings(outcome: Design | InputError, objective: Objective) -> _Savings:
    if not isinstance(outcome, Design) or outcome.current_mix is None:
        return _Savings()
    mixes = np.vstack((outcome.mixes, outcome.current_mix.mix))
    *totals, current = outcome.problem.space.converter.compute_total(
        objective.material_property, mixes
    )
    if _get_status(outcome) is ProductStatus.KEEP:
        return _Savings(current, 0 * current, 0 * current)
    index = _find_cautious_index(outcome)
    return _Savings(
        current, current - totals[0], math.nan if index is None else current - totals[index]
    )


def _build_saving_columns(
    problem: DesignProblem, objective: Objective, values: Floats, volumes: Floats
) -> dict[str, Floats]:
    """Return the two yearly savings, and then the values for one unit of concrete."""
    unit, factor, _ = get_objective_conversion(problem.units, objective)
    yearly_unit, yearly_factor = "", 1.0
    if objective is Objective.CARBON:
        yearly_unit, yearly_factor = " (t CO₂e)", 1 / _KILOGRAMS_PER_TONNE
        if problem.units.is_us:
            yearly_unit = " (short tons CO₂e)"
            yearly_factor = problem.units.convert(1.0, "kg") / _POUNDS_PER_SHORT_TON
    current, optimum, cautious = values.T
    return {
        f"Yearly {objective} saving{yearly_unit}": yearly_factor * volumes * optimum,
        f"Yearly {objective} saving, cautious{yearly_unit}": yearly_factor * volumes * cautious,
        f"Today's {objective} ({unit})": factor * current,
        f"{objective.title()} saving ({unit})": factor * optimum,
        f"{objective.title()} saving, cautious ({unit})": factor * cautious,
    }


def _describe_product(first: DesignProblem, result: ProductDesign) -> dict[str, str | float]:
    (product, outcome), units = result, first.units
    strength, classes = math.nan, ", ".join(product.exposure)
    new_materials: list[str] = []
    if isinstance(outcome, Design):
        problem = outcome.problem
        strength = units.convert_strength(problem.requirements[0].specified)
        classes, new_materials = problem.exposure.class_names, _list_new_materials(outcome)
        remarks = describe_comparison(outcome, outcome.current_mix) if outcome.current_mix else []
        if (minimum := problem.exposure.strength) and minimum.is_governing:
            remarks.append(f"{minimum.exposure_class.name} raises the specified strength.")
        if math.isnan(product.volume):
            remarks.append("It has no yearly volume.")
    else:
        remarks = [f"Row {product.row_number}: {outcome}"]
    return {
        "Product": product.name,
        "Status": _get_status(outcome).value,
        f"Specified strength ({units.strength_unit})": strength,
        "Class": classes,
        f"Yearly volume ({units.volume_unit})": product.volume / units.cubic_metres_per_volume,
        "New materials in the optimum": ", ".join(new_materials),
        "Notes": " ".join(remarks),
    }


def _tabulate_mixes(product: Product, design: Design) -> pd.DataFrame:
    problem, current = design.problem, design.current_mix
    mixes = {Step.OPTIMUM.value: design.mixes[0]}
    if current is not None:
        index = _find_cautious_index(design)
        cautious = {} if index is None else {Step.CAUTIOUS.value: design.mixes[index]}
        mixes = {"today": current.mix[0], **cautious, **mixes}
    table = build_mix_table(problem, np.array(list(mixes.values())), current)
    if current is not None:
        # The current mix was not selected by the search, so it has no allowance and no saving.
        table.loc[0, table.columns.str.contains(r"^allowance|_saving$")] = np.nan
    table = convert_mix_values(problem, table).rename(
        columns=lambda name: get_header(problem, name)
    )
    table = table.rename(
        columns={column.name: column.label for column in problem.space.schema.inputs}
    )
    table = table.rename(columns={name: f"{name} (input)" for name in ("Product", "Step")})
    return pd.concat([pd.DataFrame({"Product": product.name, "Step": list(mixes)}), table], axis=1)


def _list_details(design: Design) -> list[str]:
    problem, current = design.problem, design.current_mix
    return [
        *(describe_current_mix_input(problem, current) if current else []),
        *describe_calculation(problem, design.mixes[0], "the optimum"),
        *describe_conditions(problem),
        *describe_exposure(problem),
        *describe_adjustments(problem),
        describe_scope(problem),
    ]
