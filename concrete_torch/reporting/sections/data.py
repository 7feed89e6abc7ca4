"""The report's description of the data: the audit, statistics, histograms and correlations."""

import numpy as np
import pandas as pd

from concrete_torch.data.dataset import Dataset
from concrete_torch.evaluation.statistics.descriptive import HIGH_CORRELATION, DescriptiveStatistics
from concrete_torch.reporting.figures.data import plot_correlations, plot_histograms
from concrete_torch.reporting.page import ReportPage

_MAX_PLOTTED_COLUMNS = 20


def add_data_section(page: ReportPage, dataset: Dataset, statistics: DescriptiveStatistics) -> None:
    """Add how `dataset` was read, and the `statistics` of its numeric columns."""
    page.add_section("Data")
    page.add_bullets([dataset.summary(), *dataset.audit.format_findings()])
    page.add_table("columns", dataset.audit.columns, "How each column of the file was used.")
    if len(audited_rows := dataset.audit.tabulate_rows()):
        caption = "Rows excluded or flagged, by spreadsheet row."
        page.add_table("audit", audited_rows, caption, collapsed=True)
    page.add_table(
        "statistics",
        statistics.summary,
        "The numeric columns. Standard deviation, skewness and excess kurtosis are the sample "
        "estimates, as in a spreadsheet.",
    )
    _add_figures(page, statistics)
    names = [column.name for column in statistics.columns]
    correlations = statistics.correlations.set_axis(names, axis=1)
    correlations.insert(0, "column", names, allow_duplicates=True)
    page.add_table("correlations", correlations, "Pearson correlations.", collapsed=True)
    if statistics.correlated_inputs:
        page.add_table(
            "correlated_inputs",
            pd.DataFrame(statistics.correlated_inputs, columns=["input", "other input", "R"]),
            f"Pairs of inputs correlated above {HIGH_CORRELATION}. A model cannot separate their "
            "effects.",
        )
    else:
        page.add_paragraph(f"No two inputs are correlated above {HIGH_CORRELATION}.")


def _add_figures(page: ReportPage, statistics: DescriptiveStatistics) -> None:
    target_correlations = statistics.correlations.iloc[-1].abs().fillna(0)
    target_index = len(statistics.columns) - 1
    indices = sorted({*target_correlations.nlargest(_MAX_PLOTTED_COLUMNS).index, target_index})
    columns = [statistics.columns[index] for index in indices]
    notice = f" Only the {len(indices) - 1} inputs most correlated with the target are drawn." * (
        len(indices) < len(statistics.columns)
    )
    page.add_figure(
        "histograms",
        plot_histograms(statistics.values[indices], columns),
        "The distribution of each column." + notice,
    )
    matrix = statistics.correlations.to_numpy()[np.ix_(indices, indices)]
    page.add_figure(
        "correlations", plot_correlations(matrix, columns), "Pearson correlations." + notice
    )
