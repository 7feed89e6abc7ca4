"""The table and the HTML report of a round of trials."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import BINDERS
from concrete_torch.mix_design.materials.proportions import build_proportion
from concrete_torch.mix_design.results.descriptions import describe_conditions, describe_exposure
from concrete_torch.mix_design.results.formatting import format_number, format_strength
from concrete_torch.mix_design.results.unit_conversion import get_objective_conversion
from concrete_torch.mix_design.trials.campaign import Campaign
from concrete_torch.mix_design.trials.descriptions import (
    describe_changes,
    describe_targets,
    format_probability,
)
from concrete_torch.mix_design.trials.forecast import TrialForecast
from concrete_torch.mix_design.trials.results import TrialRound
from concrete_torch.reporting.design.tables import get_objective_label
from concrete_torch.reporting.figures.style import (
    BLUE,
    GREY,
    MAX_SCATTER_POINTS,
    ORANGE,
    RED,
    append_unit,
    create_panel_grid,
)
from concrete_torch.reporting.page import ReportPage

_LIGHT_GREY = "#AAAAAA"


def build_trial_table(trials: TrialRound) -> pd.DataFrame:
    """Tabulate a round for display, with a column for each trial.

    Args:
        trials: The round.

    Returns:
        The contents, the forecasts and the purposes, as text.
    """
    problem, forecast = trials.problem, trials.forecast
    region, schema, units = problem.region, problem.schema, problem.region.units
    inputs, rows = schema.to_frame(units.convert_mixes(schema, trials.mixes)), {}
    if problem.candidates is not None and trials.candidate_indices is not None:
        row_labels = problem.candidates.table.index[trials.candidate_indices]
        rows["Row of the candidates"] = list(map(str, row_labels))
    for index, column in enumerate(schema.inputs):
        if index != schema.age_index and (trials.mixes[:, index].any() or column.categories):
            cells = [str(v) if column.categories else format_number(v) for v in inputs[column.name]]
            rows[units.convert_column(column).label] = cells
    ratios = build_proportion(region.space.converter, "water_binder")
    if (
        ratios.numerator.any()
        and schema.get_indices(BINDERS)
        and not schema.get_indices(["water_binder"])
    ):
        values = ratios.evaluate(problem.create_contents(trials.mixes).masses)
        rows["Water/binder"] = [f"{value:.3f}" for value in values]
    if np.isfinite(objectives := _convert_objectives(trials)).all():
        rows[get_objective_label(units, region.objective)] = list(map(format_number, objectives))
    for item in region.properties:
        values = item.predict_with_interval(problem.set_age(trials.mixes), region.level)[0]
        label = append_unit(item.name, units.get_unit(item.unit))
        rows[label] = [format_number(value, 3) for value in units.convert(values, item.unit)]
    if forecast is not None:
        for index, (age, _) in enumerate(problem.targets):
            mean, lower, upper = (
                [format_strength(value, units) for value in values[:, index]]
                for values in (forecast.mean, forecast.lower, forecast.upper)
            )
            rows[append_unit(f"Forecast {age.description}", units.strength_unit)] = mean
            intervals = list(map("–".join, zip(lower, upper, strict=True)))
            rows[f"{region.level:.0%} interval {age.description}"] = intervals
        rows["Probability of success"] = list(map(format_probability, forecast.probability))
        rows["Purpose"] = [purpose.value for purpose in trials.purposes]
    names = [f"Mix {number}" for number in range(1, len(trials.mixes) + 1)]
    return pd.DataFrame([[label, *cells] for label, cells in rows.items()], columns=["", *names])


def write_trial_report(
    output_directory: Path,
    trials: TrialRound,
    campaign: Campaign | None,
    summary: Sequence[str],
    diagnostics: Sequence[str],
) -> None:
    """Write `report.html`, and its figures and tables as separate files.

    Args:
        output_directory: The round's directory.
        trials: The next round.
        campaign: The earlier rounds, or None if there are no results.
        summary: The opening sentences.
        diagnostics: The assumptions and limitations.
    """
    problem = trials.problem
    subtitle = f"For {describe_targets(problem)}" if problem.targets else "A first round"
    page = ReportPage(output_directory, "Trial batches", subtitle)
    page.add_section("The next round")
    page.add_paragraph(" ".join(summary))
    caption = "The trials. Success means that a trial's results reach every target."
    page.add_table("trials", build_trial_table(trials), caption if campaign else "The trials.")
    page.add_bullets(
        [*diagnostics, *describe_conditions(problem.region), *describe_exposure(problem.region)]
    )
    if changes := describe_changes(trials):
        page.add_heading("What each trial changes in the nearest tested mix")
        page.add_bullets(
            [f"Mix {number}: {text}." for number, text in enumerate(changes, 1) if text]
        )
    if campaign is not None and trials.forecast is not None:
        page.add_figure(
            "trials",
            _plot_trials(trials, trials.forecast, campaign),
            f"The trials with their {problem.region.level:.0%} intervals, among the tested mixes.",
        )
        _add_campaign(page, trials, campaign)
    page.write_files()


def _convert_objectives(trials: TrialRound) -> Floats:
    region = trials.problem.region
    factor = get_objective_conversion(region.units, region.objective).factor
    return factor * region.compute_objective(trials.mixes)


def _add_campaign(page: ReportPage, trials: TrialRound, campaign: Campaign) -> None:
    units = trials.problem.region.units
    objective_label = get_objective_label(units, trials.problem.region.objective)
    page.add_section("The best mix by round")
    page.add_table(
        "rounds",
        campaign.rounds.rename(columns={"best": f"best so far: {objective_label}"}),
        "Each training file is a round. A mix qualifies if it satisfies the limits and its "
        "measured strengths reach every target, which may happen by chance.",
    )
    if len(campaign.rounds) > 1:
        figure = _plot_rounds(campaign, objective_label)
        page.add_figure("rounds", figure, "The tested mixes of each round, and the best so far.")
    if campaign.forecasts.empty:
        return
    page.add_section("Forecasts against results")
    results = campaign.forecasts.dropna(subset="measured")
    is_covered = results["measured"].between(results["lower"], results["upper"])
    if len(results):
        page.add_paragraph(
            f"Of {len(results)} results, {is_covered.sum()} are inside the interval stated before "
            f"casting. The stated probabilities add up to {results['probability'].sum():.1f} "
            f"successes, and {results['qualifies'].sum()} trials reach the present targets."
        )
    outcomes = np.where(campaign.forecasts["qualifies"], "yes", "no")
    table = campaign.forecasts.assign(
        qualifies=np.where(campaign.forecasts["measured"].isna(), "pending", outcomes)
    )
    page.add_table("forecasts", table, "Each forecast, as it was stated before casting.")
    if len(results):
        figure = _plot_forecasts(results, units.strength_unit)
        page.add_figure("forecasts", figure, "Each forecast and its interval against the result.")


def _plot_trials(trials: TrialRound, forecast: TrialForecast, campaign: Campaign) -> Figure:
    figure, (panel,) = create_panel_grid(1, height=3.8, width=6.5)
    problem, mixes = trials.problem, campaign.mixes.tail(MAX_SCATTER_POINTS)
    for qualifies, colour, label in ((False, _LIGHT_GREY, "Tested"), (True, ORANGE, "Qualifies")):
        rows = mixes[mixes["qualifies"] == qualifies]
        panel.plot(rows["measured"], rows["objective"], ".", color=colour, ms=7, mew=0, label=label)
    units, objectives = problem.region.units, _convert_objectives(trials)
    mean, lower, upper = (
        units.convert_strength(values[:, 0])
        for values in (forecast.mean, forecast.lower, forecast.upper)
    )
    panel.hlines(objectives, lower, upper, color=RED, lw=0.6)
    panel.plot(mean, objectives, "D", color=RED, mec="white", label="Next round")
    age, strength = problem.targets[0]
    panel.axvline(units.convert_strength(strength), color=GREY, ls="--", lw=0.8, label="Target")
    panel.set(
        xlabel=append_unit(f"Strength {age.description}", units.strength_unit),
        ylabel=get_objective_label(units, problem.region.objective),
    )
    panel.locator_params(nbins=8)
    panel.legend()
    return figure


def _plot_rounds(campaign: Campaign, objective_label: str) -> Figure:
    figure, (panel,) = create_panel_grid(1, height=3.2, width=6.5)
    mixes = campaign.mixes.dropna(subset="measured").tail(MAX_SCATTER_POINTS)
    for qualifies, colour, label in ((False, _LIGHT_GREY, "Tested"), (True, ORANGE, "Qualifies")):
        rows = mixes[mixes["qualifies"] == qualifies]
        panel.plot(rows["round"], rows["objective"], ".", color=colour, ms=8, mew=0, label=label)
    panel.plot(campaign.rounds["round"], campaign.rounds["best"], color=BLUE, label="Best so far")
    panel.set(xlabel="Round", ylabel=objective_label)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend()
    return figure


def _plot_forecasts(forecasts: pd.DataFrame, unit: str | None) -> Figure:
    figure, (panel,) = create_panel_grid(1, height=3.8, width=4.6)
    panel.vlines(forecasts["measured"], forecasts["lower"], forecasts["upper"], color=BLUE, lw=0.6)
    panel.plot(forecasts["measured"], forecasts["forecast"], "o", color=BLUE, mec="white")
    limits = forecasts["measured"].min(), forecasts["measured"].max()
    panel.axline((limits[0], limits[0]), slope=1, color=GREY, ls="--", lw=0.8)
    panel.set(xlabel=append_unit("Measured", unit), ylabel=append_unit("Forecast", unit))
    return figure
