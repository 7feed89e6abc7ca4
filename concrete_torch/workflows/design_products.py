"""`design products=FILE`: design every product of a table, and write one workbook."""

from collections.abc import Callable
from pathlib import Path

from concrete_torch.errors import InputError
from concrete_torch.mix_design.current_mix_reader import FILE_KEY, ROW_KEY, SHEET_KEY
from concrete_torch.mix_design.products.design import design_products
from concrete_torch.mix_design.products.reader import Product, read_products
from concrete_torch.mix_design.products.summary import ProductSummary, summarize_products
from concrete_torch.mix_design.specification.settings import CurrentMixSource
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.workflows.settings import DesignSettings
from concrete_torch.workflows.trained_row import create_trained_row_loader


def design_product_range(
    model: StrengthModel, settings: DesignSettings, products_path: Path
) -> tuple[ProductSummary, list[str]]:
    """Design the products in `products_path`. Returns their summary, and messages on the input.

    Raises:
        InputError: If the table or a setting is invalid, or no product can be designed.
    """
    if settings.today and (
        FILE_KEY not in settings.today or settings.today.keys() - {FILE_KEY, SHEET_KEY}
    ):
        raise InputError(
            "With products=, each row gives its own mix, so today= can only be a file of mixes. "
            "Remove the other today settings."
        )
    table = read_products(products_path, model.schema, settings.units)
    locate_current_mix = _create_mix_locator(model, settings, products_path.parent)
    results = design_products(model, table.products, settings, locate_current_mix)
    return summarize_products(results), table.diagnostics


def _create_mix_locator(
    model: StrengthModel, settings: DesignSettings, products_directory: Path
) -> Callable[[Product], CurrentMixSource | None]:
    """Resolve the column `today`: a row of `today=` or of the training table, or a file."""
    load_trained_row = create_trained_row_loader(settings.run, model)

    def locate_current_mix(product: Product) -> CurrentMixSource | None:
        reference = product.current_mix_reference
        if settings.today:
            return {**settings.today, ROW_KEY: reference or product.name}
        if reference.isdecimal():
            return load_trained_row(reference)
        if reference and not (products_directory / reference).is_file():
            raise InputError(
                f"Today's mix '{reference}' is neither a row number nor a file. If it is a label, "
                "give the table that has it with today=FILE."
            )
        return products_directory / reference if reference else None

    return locate_current_mix
