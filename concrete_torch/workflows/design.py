"""`design`: propose mixes, and write them with a batch sheet and a report."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from concrete_torch.errors import InputError
from concrete_torch.mix_design.current_mix import load_current_mix
from concrete_torch.mix_design.current_mix_reader import FILE_KEY, ROW_KEY
from concrete_torch.mix_design.design import find_design
from concrete_torch.mix_design.problem_builder import build_design_problem
from concrete_torch.mix_design.products.summary import ProductStatus, ProductSummary
from concrete_torch.mix_design.results.descriptions import (
    describe_adjustments,
    describe_calculation,
    describe_exposure,
    describe_reference_ranges,
    describe_scope,
    describe_warnings,
)
from concrete_torch.mix_design.results.summary import DesignSummary, summarize_design
from concrete_torch.mix_design.search.pareto import find_pareto_front
from concrete_torch.models.ensemble.model import StrengthModel, load
from concrete_torch.models.serialization.model_file import MODEL_FILE
from concrete_torch.reporting.design.batch_sheet import write_batch_sheets
from concrete_torch.reporting.design.product_workbook import write_product_workbook
from concrete_torch.reporting.design.report import write_design_report
from concrete_torch.reporting.design.tables import (
    build_exposure_table,
    build_proposal_table,
    build_reference_range_table,
    get_objective_label,
)
from concrete_torch.reporting.figures.style import use_report_style
from concrete_torch.reporting.tables import format_text_table, replace_unprintable, write_csv
from concrete_torch.runtime.storage import write_text
from concrete_torch.tracking.output_paths import check_output_directory, write_run_atomically
from concrete_torch.tracking.replacement import get_output_directory
from concrete_torch.tracking.run_layout import CHECKPOINT_DIRECTORY, CONFIG_FILE
from concrete_torch.workflows.design_products import design_product_range
from concrete_torch.workflows.settings import DesignSettings, format_settings_yaml
from concrete_torch.workflows.trained_row import load_trained_row

_PRODUCTS_FILE = "products.xlsx"
_OUTPUTS = (
    "mixes.csv",
    "pareto_front.csv",
    "batch_sheet.xlsx",
    _PRODUCTS_FILE,
    "report.html",
    "figures",
    "tables",
    CONFIG_FILE,
)
_TRAINING_OUTPUTS = (MODEL_FILE, "comparison.csv", CHECKPOINT_DIRECTORY)


def design(settings: DesignSettings) -> Path:
    """Propose mixes, and write and print the results. Nothing is written unless a mix qualifies.

    Args:
        settings: The settings of the command.

    Returns:
        The output directory.

    Raises:
        InputError: If a setting is invalid, `out` is in use, or no mix meets the specification.
    """
    if settings.strength is None and settings.products is None:
        raise InputError("design needs strength=, or products=FILE with a row for each product.")
    model = load(settings.run).to(settings.device)
    if settings.products is not None:
        return _design_products(model, settings, Path(settings.products).expanduser())
    problem = build_design_problem(model, settings)
    current_mix = load_current_mix(problem, _resolve_training_row(settings, model))
    input_paths = _check_output(settings)
    result = find_design(problem, settings, current_mix)
    summary = summarize_design(result, find_pareto_front(result.problem, result.mixes, settings))
    with (
        write_run_atomically(
            settings.out, "design", _OUTPUTS, settings.overwrite, input_paths
        ) as staging_directory,
        use_report_style(),
    ):
        write_text(staging_directory / CONFIG_FILE, format_settings_yaml(settings))
        write_batch_sheets(staging_directory / "batch_sheet.xlsx", summary)
        write_design_report(staging_directory, summary, _describe_search(settings))
        write_csv(staging_directory / "mixes.csv", result.to_frame())
        write_csv(staging_directory / "pareto_front.csv", summary.front_table)

    output_directory = get_output_directory(staging_directory)
    _print_summary(summary)
    _print_lines(f"Saved in {output_directory}")
    return output_directory


def _design_products(model: StrengthModel, settings: DesignSettings, products_path: Path) -> Path:
    input_paths = _check_output(settings)
    summary, diagnostics = design_product_range(model, settings, products_path)
    with write_run_atomically(
        settings.out, "design", _OUTPUTS, settings.overwrite, input_paths
    ) as staging_directory:
        write_text(staging_directory / CONFIG_FILE, format_settings_yaml(settings))
        messages = [*diagnostics, _describe_search(settings)]
        write_product_workbook(staging_directory / _PRODUCTS_FILE, summary, messages)
    output_directory = get_output_directory(staging_directory)
    _print_products(summary)
    _print_lines(*diagnostics, f"Saved as {output_directory / _PRODUCTS_FILE}")
    return output_directory


def _check_output(settings: DesignSettings) -> list[Path]:
    """Raise `InputError` if `out` is in use. Returns the input files, which it must not replace."""
    input_paths = _list_input_paths(settings)
    if settings.out is not None:
        output_directory = Path(settings.out).expanduser()
        if any((output_directory / name).exists() for name in _TRAINING_OUTPUTS):
            raise InputError(
                f"out='{output_directory}' contains a training run. Set out= to another directory."
            )
        check_output_directory(output_directory, _OUTPUTS, settings.overwrite, input_paths)
    return input_paths


def _describe_search(settings: DesignSettings) -> str:
    return (
        f"The search used {settings.optimizer.upper()} with seed {settings.seed}, on the model in "
        f"{Path(settings.run).name}."
    )


def _resolve_training_row(
    settings: DesignSettings, model: StrengthModel
) -> "Mapping[str, str | pd.Series]":
    """Return the setting `today`, in which a row without a file is a row of the training table."""
    today = settings.today
    if ROW_KEY not in today or FILE_KEY in today:
        return today
    overrides = {name: value for name, value in today.items() if name != ROW_KEY}
    return {FILE_KEY: load_trained_row(settings.run, today[ROW_KEY], model), **overrides}


def _list_input_paths(settings: DesignSettings) -> list[Path]:
    tables = [
        settings.products,
        settings.materials,
        settings.exposure_rules,
        settings.today.get(FILE_KEY),
    ]
    return [
        Path(path).expanduser() for path in (settings.run, *settings.properties, *tables) if path
    ]


def _print_summary(summary: DesignSummary) -> None:
    problem = summary.design.problem
    _print_lines(*summary.recommendation, "")
    _print_lines(
        *describe_calculation(problem, summary.design.mixes[0]),
        *describe_adjustments(problem),
        describe_reference_ranges(problem),
        "",
    )
    print(format_text_table(build_proposal_table(summary)))
    if problem.reference_ranges.widening:
        print(f"\n{format_text_table(build_reference_range_table(summary))}")
    if problem.exposure.classes:
        print(f"\n{format_text_table(build_exposure_table(summary).drop(columns='source'))}")
        _print_lines(*describe_exposure(problem))
    if len(summary.savings):
        print(f"\n{get_objective_label(problem.units, problem.objective)} of mix 1:")
        print(format_text_table(summary.savings))
    materials = problem.space.converter.materials
    if len({materials[index].source for index in problem.space.used_indices}) > 1:
        print("The carbon factors come from several sources, which the report lists.")
    _print_lines(*describe_warnings(summary.design), describe_scope(problem))


def _print_products(summary: ProductSummary) -> None:
    ranking = summary.ranking
    table = ranking[summary.brief_columns]
    print(
        format_text_table(table.assign(Rank=table["Rank"].map("{:.0f}".format, na_action="ignore")))
    )
    totals = [
        f"{name}, in total: {ranking[name].sum():,.0f}."
        for name in summary.yearly_columns
        if ranking[name].notna().any()
    ]
    failed = ranking[ranking["Status"] == ProductStatus.FAILED]
    failures = [f"'{row.Product}' was not designed. {row.Notes}" for row in failed.itertuples()]
    _print_lines("", *totals, *failures, *summary.assumptions)


def _print_lines(*lines: str) -> None:
    print(*map(replace_unprintable, lines), sep="\n")
