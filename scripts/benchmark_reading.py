"""Score the reader on published tables, column by column.

    python scripts/benchmark_reading.py DIRECTORY [FILE ...]

`reading_labels.json` has each file's settings and its correct reading, by column position. The
labels are model-labelled. Each file is read three times: as saved, with the headers c1, c2, ...,
and with random words as headers. The last two are given the target column.

A reading is `right`, `asks` or `WRONG`. A question is answered by correcting the proposed schema
from the labels; the reading is `WRONG` if the result is then incorrect, or if it asks again.
"""

import argparse
import json
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.data.dataset import Dataset, has_target, load_dataset
from concrete_torch.data.inference.questions import UnconfirmedSchemaError
from concrete_torch.data.options import ReadOptions
from concrete_torch.data.sheets import read_sheet
from concrete_torch.errors import InputError
from concrete_torch.io.options import to_string_list
from concrete_torch.io.text import format_cell

LABELS_PATH = Path(__file__).with_name("reading_labels.json")
# A label is ROLE[:UNIT][:zero], `input` for an input of any role, or `any` if either use is right.
UNUSED_ROLES = ("ignore", "date")


class Score(NamedTuple):
    outcome: str
    correct_columns: int  # before any answer
    errors: list[str]


def find_column_errors(schema: pd.DataFrame, labels: list[str], has_names: bool) -> dict[int, str]:
    """Compare `schema` with `labels`. Without names, an ingredient need not have its role."""
    errors = {}
    for index, (row, label) in enumerate(zip(schema.itertuples(), labels, strict=True)):
        role, unit, missing = [*label.split(":"), "", ""][:3]
        actual = "ignore" if row.role in UNUSED_ROLES else row.role
        is_any_role = role == "input" or not (has_names or role in ("ignore", "target", "age"))
        is_correct = actual not in ("ignore", "target", "age") if is_any_role else actual == role
        is_correct &= row.unit == unit or not (unit and (has_names or role == "target"))
        is_correct &= row.missing == missing or not missing
        if not is_correct and role != "any":
            errors[index] = f"'{row.column}' is {row.role}:{row.unit}:{row.missing}, not {label}"
    return errors


def find_row_errors(dataset: Dataset, case: dict[str, Any]) -> list[str]:
    actual = len(dataset), float(dataset.strength.mean())
    is_correct = actual[0] == case["rows"] and abs(actual[1] - case["mean"]) < 0.001
    return [] if is_correct else [f"{actual[0]} rows with mean {actual[1]:.3f}"]


def score_file(
    path: Path, options: ReadOptions, case: dict[str, Any], has_names: bool, directory: Path
) -> Score:
    labels, outcome, first_errors = case["columns"].split(), "right", None
    try:
        try:
            dataset = load_dataset(path, options)
        except UnconfirmedSchemaError as question:
            outcome, schema = "asks", question.schema_table
            first_errors = find_column_errors(schema, labels, has_names)
            for index in first_errors:
                answer = [*labels[index].split(":"), "", ""][:3]
                schema.loc[index, ["role", "unit", "missing"]] = answer
            schema.to_csv(directory / "schema.csv", index=False)
            dataset = load_dataset(path, replace(options, schema=str(directory / "schema.csv")))
    except InputError as error:
        return Score("WRONG", 0, [str(error)])
    errors = find_column_errors(dataset.audit.schema_table, labels, has_names)
    correct_count = len(labels) - len(errors if first_errors is None else first_errors)
    messages = [*errors.values(), *(find_row_errors(dataset, case) if "rows" in case else [])]
    return Score("WRONG" if messages else outcome, correct_count, messages)


def score_without_names(
    path: Path, options: ReadOptions, case: dict[str, Any], style: str, directory: Path
) -> Score:
    """Score a CSV copy of the table whose headers are meaningless, in the given `style`."""
    labels = case["columns"].split()
    sheet = read_sheet(
        path, lambda sheet: has_target(sheet, to_string_list(options.target)), options
    )
    random, letters = np.random.default_rng(0), list("bgjkqvxz")
    names = [
        f"c{index + 1}" if style == "numbered" else "".join(random.choice(letters, 5 + index % 4))
        for index in range(len(labels))
    ]
    table = pd.DataFrame(
        {
            name: map(format_cell, sheet.get_column(old).cells)
            for name, old in zip(names, sheet.names, strict=True)
        }
    )
    table.to_csv(directory / "table.csv", index=False)
    # Without names, several target columns have no ages: all but the first are other results.
    targets = [index for index, label in enumerate(labels) if label.startswith("target")]
    for index in targets[1:]:
        labels[index] = "ignore"
    case = {**(case if len(targets) == 1 else {}), "columns": " ".join(labels)}
    options = ReadOptions(target=names[targets[0]], unit=options.unit, blank=options.blank)
    return score_file(directory / "table.csv", options, case, False, directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("files", nargs="*")
    arguments = parser.parse_args()
    totals: dict[tuple[str, str], Counter[str]] = {}
    for name, case in json.loads(LABELS_PATH.read_text("utf-8")).items():
        if arguments.files and name not in arguments.files:
            continue
        path, options = arguments.directory / name, ReadOptions(**case.get("settings", {}))
        with tempfile.TemporaryDirectory() as directory:
            scores = {"as saved": score_file(path, options, case, True, Path(directory))} | {
                style: score_without_names(path, options, case, style, Path(directory))
                for style in ("numbered", "random")
            }
        column_count = len(case["columns"].split())
        cells = [
            f"{s.outcome:>6} {s.correct_columns:>2}/{column_count:<2}" for s in scores.values()
        ]
        print(f"{name:<26}{case['set']:<12}", *cells)
        for style, score in scores.items():
            counts = totals.setdefault((case["set"], style), Counter())
            counts.update(
                {
                    score.outcome: 1,
                    "correct columns": score.correct_columns,
                    "columns": column_count,
                }
            )
            for error in score.errors:
                print(f"    {style}: {error}")
    for (subset, style), counts in totals.items():
        print(f"{subset}, {style}: {dict(sorted(counts.items()))}")


if __name__ == "__main__":
    main()
