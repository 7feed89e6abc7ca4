"""Fit the packaged prior to the openly licensed tables, and write it to prior.json."""

import argparse
import base64
import json
from pathlib import Path

import numpy as np
import pandas as pd

from concrete_torch.data.inference.resolution import infer_frame_schema
from concrete_torch.data.schema import Target
from concrete_torch.models.prior import build_source_table, fit_prior, selection

PENALTY = 0.15
# The file name and the credit of each source table.
SOURCES = {
    "Yeh 1998": ("yeh.csv", "I-C. Yeh, doi:10.24432/C5PK67, CC BY 4.0"),
    "BOxCrete": ("boxcrete.csv", "Baten, Iqbal, Ament, Kusuma and Garg 2026, MIT"),
    "Biswal et al. 2022": ("biswal.csv", "Biswal et al., doi:10.17632/5wkxzmzwnz.2, CC BY 4.0"),
    "Lu and Qiu 2024": ("plant.csv", "Lu and Qiu, doi:10.17632/zrsbhndz9f.1, CC BY 4.0"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the accuracy benchmark's CSV files")
    data_directory = parser.parse_args().data_directory
    tables, hashes = {}, {}
    for name, (file_name, _) in SOURCES.items():
        table = pd.read_csv(data_directory / file_name)
        inputs = table.drop(columns=["strength", "mix", "fold"])
        schema = infer_frame_schema(inputs, Target("strength", unit="MPa"), None, {})[0]
        values, targets = schema.to_values(inputs), table["strength"].to_numpy()
        tables[name] = build_source_table(values, targets, table["mix"].to_numpy(), schema)
        hashes[name] = np.unique(selection.hash_compositions(values, schema)).astype("<u4")

    def fit_weights(excluded: str | None) -> list[float]:
        sources = [table for name, table in tables.items() if name != excluded]
        return np.round(fit_prior(sources, PENALTY), 4).tolist()

    sources = {
        name: {
            "credit": credit,
            "weights_without": fit_weights(name),
            "recipes": base64.b64encode(hashes[name].tobytes()).decode(),
        }
        for name, (_, credit) in SOURCES.items()
    }
    path = Path(selection.__file__).with_name(selection.PRIOR_FILE)
    path.write_text(json.dumps({"weights": fit_weights(None), "sources": sources}) + "\n", "utf-8")


if __name__ == "__main__":
    main()
