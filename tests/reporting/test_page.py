import pandas as pd

from concrete_torch.reporting.page import ReportPage
from concrete_torch.reporting.tables import MAX_LATEX_ROWS


def test_page_and_latex_truncate_a_long_table_and_the_csv_does_not(tmp_path):
    page = ReportPage(tmp_path, "Title", "", max_displayed_rows=3)
    page.add_section("Section")
    page.add_table("long", pd.DataFrame({"name": ["marker"] * (MAX_LATEX_ROWS + 2)}), "Caption")
    page.write_files()
    paths = [tmp_path / name for name in ("report.html", "tables/long.tex", "tables/long.csv")]
    row_counts = [path.read_text("utf-8").count("marker") for path in paths]
    assert row_counts == [3, MAX_LATEX_ROWS, MAX_LATEX_ROWS + 2]
