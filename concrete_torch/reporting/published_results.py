"""The results that the two papers published on their own data, which reports show for reference."""

from typing import NamedTuple

import pandas as pd


class PublishedTable(NamedTuple):
    """A table from a paper, with a caption that cites it."""

    caption: str
    table: pd.DataFrame


PUBLISHED_RESULTS = {
    "kandiri2021": PublishedTable(
        "Table 3 of Kandiri et al. 2021 (doi:10.3390/app11020485), on their 234 rows.",
        pd.DataFrame(
            [
                ("ANN-SSA", 2.734, 1.890, 0.017, 6.216, 0.156, 0.075, 0.992),
                ("ANN-GA", 2.944, 2.086, 0.019, 6.797, -0.227, 0.081, 0.990),
                ("ANN-GOA", 3.027, 2.227, 0.020, 7.790, 0.037, 0.083, 0.990),
                ("M5P tree", 7.098, 5.502, 0.149, 21.458, 0.179, 0.196, 0.947),
            ],
            columns=["Model", "RMSE (MPa)", "MAE (MPa)", "RSE", "MAPE (%)", "MBE (MPa)", "SI", "R"],
        ),
    ),
    "li2023": PublishedTable(
        "Table 5 of Li et al. 2023 (doi:10.3390/ma16083135), on their 38 test rows.",
        pd.DataFrame(
            [
                ("ANN", 0.8572, 86.0686, 7.6353, 5.2808),
                ("CMRSA-ANN", 0.9709, 97.0911, 3.4489, 2.6451),
                ("SOA-SVM", 0.9494, 95.0044, 4.5436, 3.0904),
                ("SOA-RF", 0.8941, 89.5048, 6.5743, 4.8037),
                ("ELM", 0.7020, 70.6826, 11.0294, 8.5905),
                ("Linear, as printed", 0.3716, 57.3263, 16.0169, 13.1709),
            ],
            columns=["Model", "R²", "VAF (%)", "RMSE (MPa)", "MAE (MPa)"],
        ),
    ),
}
