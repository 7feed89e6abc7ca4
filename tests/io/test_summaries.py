import itertools

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from table_files import (
    NAMES,
    add_mix_labels,
    assert_sheet_equals,
    format_csv,
    format_line,
    make_table,
)

from concrete_torch.io import NonDataRow

STATISTIC_LISTS = [
    ["mean"],
    ["std"],
    ["sum"],
    ["mean", "std"],
    ["min", "max", "mean", "median"],
    ["count", "mean", "var", "skew"],
]
LABEL_POSITIONS = ["label column", "first numeric column", "none"]


def format_summary(table, statistics, label_position):
    text = ""
    for label, statistic in zip(
        ["Итог", "平均值", "Écart type", "Gesamt"], statistics, strict=False
    ):
        first, *others = table.agg(statistic).astype(float).tolist()
        prefixes = dict(zip(LABEL_POSITIONS, ([label, first], [label], [first]), strict=True))
        text += format_line(*prefixes[label_position], *others)
    return text


@given(
    seed=st.integers(0, 999),
    mix_count=st.sampled_from([4, 12, 100]),
    statistics=st.sampled_from(STATISTIC_LISTS),
    label_position=st.sampled_from(LABEL_POSITIONS),
    gap=st.sampled_from(["", "\n"]),
)
def test_summaries_below_or_above_the_data_are_detected_by_value(
    write_csv, seed, mix_count, statistics, label_position, gap
):
    table = make_table(seed, mix_count)
    text = format_csv(add_mix_labels(table) if label_position == "label column" else table)
    header, body = text.split("\n", 1)
    summary = format_summary(table, statistics, label_position)
    for content in (text + gap + summary, f"{header}\n{summary}{gap}{body}"):
        sheet = assert_sheet_equals(write_csv(content), table)
        assert len(sheet.non_data_rows[NonDataRow.SUMMARY]) == len(statistics)


def test_descriptive_statistics_with_quartiles_at_both_ends(write_csv):
    table = add_mix_labels(make_table())
    header, body = format_csv(table).split("\n", 1)
    summary = table[NAMES].describe().round(2).to_csv(header=False, lineterminator="\n")
    for content in (f"{header}\n{summary}{body}", f"{header}\n{body}{summary}"):
        assert_sheet_equals(write_csv(content), table)


def test_mean_of_the_results_alone_is_not_a_record(write_csv):
    table = make_table()
    summary = format_line(*[""] * 6, table[NAMES[-1]].mean())
    assert_sheet_equals(write_csv(format_csv(table) + summary), table)


@given(
    seed=st.integers(0, 999),
    block_size=st.sampled_from([3, 6, 18]),
    label=st.sampled_from(["Moyenne", "Serie {} Mittel", ""]),
    gap=st.sampled_from(["", "\n"]),
    statistics=st.sampled_from([["mean"], ["sum"], ["mean", "std"]]),
)
def test_subtotals_between_blocks_are_detected(write_csv, seed, block_size, label, gap, statistics):
    table = add_mix_labels(make_table(seed, 24))
    text = format_line(*table.columns)
    for start in range(0, len(table), block_size):
        block = table[start : start + block_size]
        text += format_csv(block, header=False)
        for statistic, suffix in zip(statistics, ["", " s"], strict=False):
            text += format_line(
                label.format(start) + suffix, *block[NAMES].agg(statistic).astype(float)
            )
        text += gap
    assert_sheet_equals(write_csv(text + format_line("Global", *table[NAMES].mean())), table)


@given(
    seed=st.integers(0, 9999),
    ages=st.sampled_from([(28,), (28, 28, 28), (7, 7, 28, 28), (7, 28, 90)]),
    decimals=st.integers(0, 1),
    missing_fraction=st.sampled_from([0, 0.2]),
    has_gaps=st.booleans(),
)
def test_data_rows_are_never_excluded(write_csv, seed, ages, decimals, missing_fraction, has_gaps):
    table = make_table(seed, 20, ages).round(decimals)
    table = table.mask(np.random.default_rng(seed).random(table.shape) < missing_fraction)
    lines = format_csv(add_mix_labels(table, len(ages))).splitlines(keepends=True)
    gaps = ["\n" * (has_gaps and index % len(ages) == 0) for index in range(len(lines))]
    assert_sheet_equals(write_csv("".join(map(str.__add__, lines, gaps))), table)


def test_factorial_designs_and_mixes_named_like_statistics_are_data(write_csv):
    corners = itertools.product([300, 400], [0, 100], [160, 180], [1000], [800], [7, 91], [40])
    design = pd.DataFrame(corners, columns=NAMES)
    with_center = pd.concat([design, design.mean().to_frame().T], ignore_index=True)
    table = add_mix_labels(make_table())
    table.loc[33:, "Mix"] = ["Max", "SD", "Control"]
    for rows in (design, add_mix_labels(with_center), table, table[:35]):
        assert_sheet_equals(write_csv(format_csv(rows)), rows)
        assert_sheet_equals(write_csv(format_csv(rows[::-1])), rows[::-1])


def test_replicate_midway_between_the_other_two_is_data(write_csv):
    table = make_table(0, 20, (28, 28, 28))
    table.loc[30:32, NAMES[-1]] = [34.1, 34.5, 34.3]
    table = table.assign(Load=table[NAMES[-1]] * 452.669324, Psi=table[NAMES[-1]] * 145.037738)
    assert_sheet_equals(write_csv(format_csv(table)), table)


def test_rows_added_below_a_summary_are_data(write_csv):
    table = make_table()
    summary = format_line("Media", *table[:30].mean()[1:]) + format_line(
        "Desv.", *table[:30].std()[1:]
    )
    text = format_csv(table[:30]) + summary + format_csv(table[30:], header=False)
    assert_sheet_equals(write_csv(text), table)
