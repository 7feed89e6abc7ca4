"""A report: one self-contained HTML page, with each table and figure also saved as a file."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib import get_cachedir
from matplotlib.figure import Figure

from concrete_torch.reporting import latex
from concrete_torch.reporting.figures.writer import FigureWriter
from concrete_torch.reporting.labels import Labels
from concrete_torch.reporting.tables import FormattedTable, format_table, write_csv, write_latex
from concrete_torch.runtime.storage import write_text

_MAX_EXPANDED_ROWS = 30
# The Word and LaTeX documents omit larger tables, and those with one row for each spreadsheet row.
_MAX_DOCUMENT_CELLS = 2500
_DOCUMENT_STEM = "tables/all_tables"


@dataclass
class _Section:
    title: str
    blocks: list[dict[str, object]] = field(default_factory=list)


class ReportPage:
    """Collects a report's sections. Content is appended to the section that was added last.

    Args:
        output_directory: The directory of `report.html`, `figures/` and `tables/`.
        title: The page's title.
        subtitle: The line below the title.
        manuscript: Whether to also write figures for print, and the tables for Word and LaTeX.
        labels: The user's replacements for the text of figures and table headings.
        max_displayed_rows: The number of rows of a table that the page shows.
    """

    def __init__(
        self,
        output_directory: Path,
        title: str,
        subtitle: str,
        manuscript: bool = False,
        labels: Labels | None = None,
        max_displayed_rows: int = 300,
    ) -> None:
        self.output_directory, self.title, self.subtitle = output_directory, title, subtitle
        self.manuscript, self.labels = manuscript, labels or Labels({})
        self.max_displayed_rows = max_displayed_rows
        self._sections: list[_Section] = []
        self._document_tables: list[FormattedTable] = []
        self._figure_writer = FigureWriter(output_directory / "figures", manuscript)

    def add_section(self, title: str) -> None:
        """Start a section, with a link in the page's navigation.

        Args:
            title: The section's title.
        """
        self._sections.append(_Section(title))

    def add_heading(self, text: str) -> None:
        """Add a subheading.

        Args:
            text: The subheading, as plain text.
        """
        self._add_block("heading", text=text)

    def add_paragraph(self, text: str) -> None:
        """Add a paragraph.

        Args:
            text: The paragraph, as plain text.
        """
        self._add_block("paragraph", text=text)

    def add_bullets(self, items: Sequence[str]) -> None:
        """Add an unordered list.

        Args:
            items: The list's items, as plain text.
        """
        self._add_block("bullets", lines=items)

    def add_table(
        self,
        name: str,
        table: pd.DataFrame,
        caption: str,
        collapsed: bool = False,
        full_precision: bool = False,
        significant_digits: int | None = None,
        in_documents: bool = True,
    ) -> None:
        """Add a table, and write it to `tables/` as CSV and LaTeX.

        Args:
            name: The stem of the table's files.
            table: The table. Its index is not shown.
            caption: The caption.
            collapsed: Whether the page hides the table until it is clicked. Long tables always are.
            full_precision: Whether to display seven digits of each number, enough to compute with.
            significant_digits: The digits to display of each column's median, if not the default.
            in_documents: Whether a manuscript's Word and LaTeX documents may include the table.
        """
        in_documents &= 0 < table.size <= _MAX_DOCUMENT_CELLS and table.columns[0] != "row"
        titles = [self.labels.translate_text(str(title)) for title in table.columns]
        table, directory = table.set_axis(titles, axis=1), self.output_directory / "tables"
        precision = full_precision, significant_digits
        write_csv(directory / f"{name}.csv", table)
        write_latex(directory / f"{name}.tex", table, *precision)
        if self.manuscript and in_documents:
            self._document_tables.append(format_table(table, caption, *precision))
        self._add_block(
            "table",
            name=name,
            **format_table(table.head(self.max_displayed_rows), caption, *precision)._asdict(),
            row_count=len(table),
            collapsed=collapsed or len(table) > _MAX_EXPANDED_ROWS,
        )

    def add_figure(self, name: str, figure: Figure, caption: str) -> None:
        """Add a figure, which `write_files` saves in `figures/`.

        Args:
            name: The stem of the figure's files.
            figure: The figure.
            caption: The caption.
        """
        self._add_block(
            "figure", name=name, files=self._queue_figure(name, figure), caption=caption
        )

    def add_manuscript_figures(self, figures: Iterable[tuple[str, Figure]], caption: str) -> None:
        """Add figures that a manuscript saves, and that the page only lists.

        Args:
            figures: Pairs of file stem and figure. They are consumed only if `manuscript` is set.
            caption: The caption of the list.
        """
        if self.manuscript:
            files = [self._queue_figure(name, figure) for name, figure in figures]
            self._add_block("files", caption=caption, files=files)

    def write_files(self) -> list[str]:
        """Write the figures, a manuscript's documents and `report.html`.

        Returns:
            Warnings for the console, about unused labels and missing fonts.
        """
        if self.manuscript:
            self._write_documents()
        self._figure_writer.write_figures()
        loader = jinja2.PackageLoader("concrete_torch.reporting")
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        html = environment.get_template("report.html").render(
            title=self.title,
            subtitle=self.subtitle,
            sections=self._sections,
            encode_figure=self._encode_figure,
        )
        write_text(self.output_directory / "report.html", html)
        return self._list_warnings()

    def _list_warnings(self) -> list[str]:
        warnings = [
            f"labels.{key} matches no column, model or title." for key in self.labels.unused_keys
        ]
        if characters := self._figure_writer.missing_characters:
            warnings.append(
                f"No font has {''.join(sorted(characters))}, so the PNG and PDF figures show boxes "
                "there. Rename those columns with labels; or install Noto Sans CJK, and delete "
                f"matplotlib's list of fonts in {get_cachedir()}."
            )
        return warnings

    def _encode_figure(self, name: str) -> str:
        """Return the saved SVG file in Base64."""
        return base64.b64encode(self._figure_writer.get_path(name, "svg").read_bytes()).decode()

    def _write_documents(self) -> None:
        # Imported here, so that a report without `manuscript` does not load python-docx.
        from concrete_torch.reporting.word import write_word_document

        path = self.output_directory / _DOCUMENT_STEM
        write_word_document(path.with_suffix(".docx"), self.title, self._document_tables)
        tables = [latex.format_captioned_table(*table) for table in self._document_tables]
        write_text(path.with_suffix(".tex"), latex.format_document(self.title, tables))
        caption = "The tables in one document, for Word and for LaTeX, except the longest."
        self._add_block("files", caption=caption, files=[f"{_DOCUMENT_STEM}.docx, .tex"])

    def _queue_figure(self, name: str, figure: Figure) -> str:
        """Return the figure's file names as the page lists them, such as "figures/a.png, .svg"."""
        self.labels.relabel_figure(figure)
        return f"figures/{name}.{', .'.join(self._figure_writer.add_figure(name, figure))}"

    def _add_block(self, kind: str, **content: object) -> None:
        self._sections[-1].blocks.append({"kind": kind, **content})
