"""The design of every product of a table, in one batched search."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from concrete_torch.errors import InputError
from concrete_torch.mix_design.constraints.property_loader import load_property_models
from concrete_torch.mix_design.current_mix import (
    CurrentMix,
    load_current_mix,
    normalize_current_mix,
)
from concrete_torch.mix_design.current_mix_reader import extract_mix_values
from concrete_torch.mix_design.design import find_designs
from concrete_torch.mix_design.problem import DesignProblem
from concrete_torch.mix_design.problem_builder import build_design_problem
from concrete_torch.mix_design.products.reader import Product
from concrete_torch.mix_design.results.proposals import Design
from concrete_torch.mix_design.specification.exposure_requirements import (
    Specimen,
    resolve_specimen,
)
from concrete_torch.mix_design.specification.settings import CurrentMixSource, Specification
from concrete_torch.models.ensemble.model import StrengthModel


class ProductDesign(NamedTuple):
    """The result for one product.

    Attributes:
        product: The row of the table.
        outcome: Its design, or the error that prevented one.
    """

    product: Product
    outcome: Design | InputError


def design_products(
    model: StrengthModel,
    products: Sequence[Product],
    specification: Specification,
    locate_current_mix: Callable[[Product], CurrentMixSource | None] | None = None,
) -> list[ProductDesign]:
    """Find the optimum and the cautious step of each product.

    Args:
        model: A model of compressive strength.
        products: The rows of `read_products`.
        specification: The settings of every product. Its strength, age and exposure apply to a
            row that has none; with an empty strength, such a row is an error.
        locate_current_mix: Gives the source of today's mix for a row that has no contents.

    Returns:
        The outcome for each product, in order. An error in one does not affect the others.

    Raises:
        InputError: If a setting that all products have in common is invalid.
    """
    properties = load_property_models(specification.properties, model.device)
    specification = replace(specification, properties=properties)
    outcomes: dict[int, Design | InputError] = {}
    problems: dict[int, DesignProblem] = {}
    current_mixes: list[CurrentMix | None] = []
    for index, product in enumerate(products):
        try:
            problem = build_design_problem(model, _specify_product(model, product, specification))
            current_mixes.append(_load_product_mix(problem, product, locate_current_mix))
            problems[index] = problem
        except InputError as error:
            outcomes[index] = error
    designs = find_designs(
        list(problems.values()), current_mixes, specification, include_middle=False
    )
    outcomes |= zip(problems, designs, strict=True)
    return [ProductDesign(product, outcomes[index]) for index, product in enumerate(products)]


def _specify_product(
    model: StrengthModel, product: Product, shared: Specification
) -> Specification:
    if product.error is not None:
        raise InputError(product.error)
    strength = product.strength
    if product.cube_strength is not None:
        if (specimen := resolve_specimen(shared.specimen, model.schema.target)) is None:
            raise InputError(
                f"Its strength class is {strength} on cylinders, or {product.cube_strength} on "
                "cubes. Set specimen=cylinder or specimen=cube to state which the training "
                "table has."
            )
        strength = product.cube_strength if specimen is Specimen.CUBE else strength
    if strength is None and not shared.strength:
        raise InputError("It has no specified strength. Fill in that cell.")
    exposure = product.exposure or shared.exposure
    return replace(
        shared,
        strength=strength or shared.strength,
        age=product.age or shared.age,
        exposure=exposure,
        exposure_rules=shared.exposure_rules if exposure else None,
    )


def _load_product_mix(
    problem: DesignProblem,
    product: Product,
    locate_current_mix: Callable[[Product], CurrentMixSource | None] | None,
) -> CurrentMix | None:
    if product.current_mix is None:
        return load_current_mix(
            problem, locate_current_mix(product) if locate_current_mix else None
        )
    schema, indices = problem.model.schema, problem.space.converter.indices
    return normalize_current_mix(
        problem, extract_mix_values(product.current_mix, 0, schema, indices)
    )
