"""The HTML report of a mix design."""

from pathlib import Path

from concrete_torch.mix_design.constraints.reference_ranges import TAIL_FRACTION
from concrete_torch.mix_design.results.descriptions import (
    describe_adjustments,
    describe_calculation,
    describe_conditions,
    describe_exposure,
    describe_reference_ranges,
    describe_scope,
    describe_warnings,
)
from concrete_torch.mix_design.results.formatting import format_required_strength, format_strength
from concrete_torch.mix_design.results.front import describe_dominating_mixes
from concrete_torch.mix_design.results.summary import DesignSummary
from concrete_torch.reporting.design.figures import (
    plot_pareto_front,
    plot_proposal_age_curves,
    plot_reference_ranges,
)
from concrete_torch.reporting.design.tables import (
    OBJECTIVE_NAMES,
    build_exposure_table,
    build_proposal_table,
    build_reference_range_table,
    get_objective_label,
)
from concrete_torch.reporting.page import ReportPage


def write_design_report(
    output_directory: Path, summary: DesignSummary, search_description: str
) -> None:
    """Write `report.html`, and its figures and tables as separate files.

    Args:
        output_directory: The design's directory.
        summary: The values to render.
        search_description: A sentence that names the optimiser, the seed and the model.
    """
    problem = summary.design.problem
    unit = problem.units.strength_unit
    specification = " and ".join(
        f"{format_required_strength(requirement.specified, problem.units)} {unit} "
        f"{requirement.age.description}"
        for requirement in problem.requirements
    )
    if problem.exposure.classes:
        specification += f", {problem.exposure.class_names}"
    subtitle = f"Lowest {OBJECTIVE_NAMES[problem.objective].lower()} first"
    page = ReportPage(output_directory, f"Mixes for {specification}", subtitle)
    _add_recommendation(page, summary)
    _add_proposals(page, summary)
    _add_reference_ranges(page, summary)
    if problem.exposure.classes:
        _add_exposure(page, summary)
    _add_required_strength(page, summary)
    _add_pareto_front(page, summary)
    _add_nearest_mixes(page, summary)
    _add_materials(page, summary, search_description)
    page.write_files()


def _add_recommendation(page: ReportPage, summary: DesignSummary) -> None:
    *opening_sentences, training_mix_comparison = summary.recommendation
    page.add_section("Recommendation")
    page.add_paragraph(" ".join(opening_sentences))
    page.add_paragraph(training_mix_comparison)


def _add_proposals(page: ReportPage, summary: DesignSummary) -> None:
    problem = summary.design.problem
    page.add_section("Proposals")
    page.add_paragraph(" ".join([describe_scope(problem), *describe_warnings(summary.design)]))
    page.add_table(
        "proposals",
        build_proposal_table(summary),
        "Each proposal satisfies every limit and lies inside the training data. Lower and upper "
        f"are the bounds of the {problem.level:.0%} prediction interval. The predicted strength "
        "reaches the required mean even after the selection-bias allowance is subtracted.",
    )
    if summary.savings.empty:
        page.add_paragraph(
            "No tested mix meets this specification, so there is none to compare with."
        )
    else:
        page.add_table(
            "savings",
            summary.savings,
            f"{get_objective_label(problem.units, problem.objective)} of mix 1, compared with "
            "other mixes. A tested mix qualifies on its measured strength, which may be high by "
            "chance.",
        )
    page.add_bullets([*describe_conditions(problem), *describe_adjustments(problem)])


def _add_reference_ranges(page: ReportPage, summary: DesignSummary) -> None:
    page.add_section("Reference ranges")
    page.add_paragraph(describe_reference_ranges(summary.design.problem))
    page.add_table(
        "practice",
        build_reference_range_table(summary),
        f"Each range contains the middle {1 - 2 * TAIL_FRACTION:.0%} of the similar mixes. A value "
        "outside it is marked with its excess, as a percentage of the range's width.",
    )
    page.add_figure(
        "practice", plot_reference_ranges(summary), "The proposals among the tested mixes."
    )


def _add_exposure(page: ReportPage, summary: DesignSummary) -> None:
    problem = summary.design.problem
    page.add_section("Exposure")
    page.add_table(
        "exposure",
        build_exposure_table(summary),
        f"The strictest rule of each kind for {problem.exposure.class_names}.",
    )
    page.add_bullets(describe_exposure(problem))
    page.add_paragraph(
        "National rules differ. Check these against yours, and give yours with exposure_rules=."
    )


def _add_required_strength(page: ReportPage, summary: DesignSummary) -> None:
    problem = summary.design.problem
    lower, upper = (format_strength(end, problem.units) for end in summary.interval)
    page.add_section("Required strength")
    page.add_bullets(describe_calculation(problem, summary.design.mixes[0]))
    interval = f"for mix 1, its interval is from {lower} to {upper} {problem.units.strength_unit}"
    if problem.requirements[0].is_mean:
        page.add_paragraph(
            "With code=none, only the mean strength is designed for, so up to half of the batches "
            f"may be weaker. The model also has an error on an untested mix: {interval}."
        )
    else:
        page.add_paragraph(
            "The code's margin covers the variation between batches. The model's error on an "
            f"untested mix is separate: {interval}. After the allowance, a proposal must reach the "
            "required mean, and its interval must also lie at or above the specified strength. "
            "The code's rules are from secondary sources, and not from the standard itself."
        )
    if summary.age_curves is not None:
        figure = plot_proposal_age_curves(summary.age_curves, problem)
        page.add_figure("age_curves", figure, "Predicted strength by age.")


def _add_pareto_front(page: ReportPage, summary: DesignSummary) -> None:
    problem, dominating = summary.design.problem, summary.dominating_mixes
    air_clause = ", after the correction for air" if problem.space.air.unmodeled_fraction else ""
    page.add_section("Pareto front")
    page.add_figure(
        "front",
        plot_pareto_front(summary),
        "No mix found is better than a point of the front in one criterion without being worse in "
        "another. Each point satisfies the same limits, and the reference ranges of some strength. "
        "A proposal must also satisfy this strength's ranges and its own interval, so it can lie "
        "above the front. The front and the proposals are net of the selection-bias allowance. "
        f"Tested mixes are plotted at their measured strength{air_clause}.",
    )
    page.add_table("front", summary.front_table, "The mixes on the front.", collapsed=True)
    if dominating.empty:
        page.add_paragraph("No tested mix dominates the front.")
        return
    subject = "1 tested mix has" if len(dominating) == 1 else f"{len(dominating)} tested mixes have"
    page.add_paragraph(
        f"{subject} a measured strength that dominates part of the front. The front has only mixes "
        "that a design could propose, at the strength that it would rely on."
    )
    page.add_bullets(describe_dominating_mixes(dominating))
    caption = "The tested mixes that dominate the front, and why each is not on it."
    page.add_table("dominating_mixes", dominating, caption, collapsed=True)


def _add_nearest_mixes(page: ReportPage, summary: DesignSummary) -> None:
    threshold = summary.design.problem.model.domain.distance_threshold
    table = summary.nearest_mixes.copy()
    table.insert(0, "near mix", table.pop("query") + 1, allow_duplicates=True)
    page.add_section("Nearest tested mixes")
    page.add_table("nearest", table, f"A distance above {threshold:.2f} would be outside the data.")


def _add_materials(page: ReportPage, summary: DesignSummary, search_description: str) -> None:
    air_fraction = summary.design.problem.space.air.fraction
    page.add_section("Materials and method")
    page.add_table(
        "materials",
        summary.material_table,
        "Carbon factors from different sources may count different stages of production.",
    )
    page.add_paragraph(
        f"Yield is by absolute volume, with {air_fraction:.1%} air. {search_description}"
    )
