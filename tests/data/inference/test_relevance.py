"""An unrecognised column never changes the model unconfirmed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from labs import (
    FINNISH_NAMES,
    INGREDIENTS,
    STRENGTH,
    add_test_results,
    make_compositions,
    make_lab_table,
)

from concrete_torch import StrengthRegressor
from concrete_torch.data.inference.questions import Topic, UnconfirmedSchemaError


def draw_noise(table, seed=0):
    return np.random.default_rng(seed).normal(size=len(table))


def draw_levels(table, *levels):
    return np.random.default_rng(1).choice(levels, len(table))


RESULTS = {
    "load": lambda t: t[STRENGTH] * 22.5,
    "in psi": lambda t: (t[STRENGTH] * 145.04).round(),
    "modulus": lambda t: (4.7 * t[STRENGTH] ** 0.5 * (1 + 0.02 * draw_noise(t))).round(1),
    "rebound": lambda t: (15 + 0.5 * t[STRENGTH] + draw_noise(t)).round(),
    "per kg of cement": lambda t: (t[STRENGTH] / t["Cement"]).round(4),
    "percent of specified": lambda t: (100 * t[STRENGTH] / (t["Cement"] // 40 * 5)).round(1),
    "verdict": lambda t: np.where(t[STRENGTH] > 35, "kyllä", "ei"),
}
SPECIMEN_PROPERTIES = {
    "mass": lambda t: (8.1 + 0.08 * draw_noise(t)).round(2),
    "side": lambda t: draw_levels(t, 149, 150, 151),
    "number": lambda t: t.groupby([*INGREDIENTS, "Age"]).cumcount() + 1,
    "letter": lambda t: t.groupby(INGREDIENTS).cumcount().map("ABCDEFGHIJKL".__getitem__),
    "crack": lambda t: draw_levels(t, "kartio", "halkeama", "leikkaus"),
    "press": lambda t: draw_levels(t, 1, 2),
}
LAYOUTS = {
    "ages": {},
    "cubes": {"cubes": 3},
    "one age": {"mixes": 80, "ages": (28,)},
    "cubes at one age": {"ages": (28,), "cubes": 3},
}
# Confirms the columns that the mass balance and the values cannot identify.
FINNISH_ROLES = {"fly_ash": "Lentotuhka", "superplasticizer": "Notkistin"}


def assert_unchanged_or_asks(read_table, table, extended_table, **options):
    """Return whether `extended_table` was read without a question."""
    expected = read_table(table, **options)
    try:
        actual = read_table(extended_table, **options)
    except UnconfirmedSchemaError:
        return False
    np.testing.assert_array_equal(actual.mixes, expected.mixes)
    np.testing.assert_array_equal(actual.values, expected.values)
    np.testing.assert_array_equal(actual.strength, expected.strength)
    assert [c.role for c in actual.schema.inputs] == [c.role for c in expected.schema.inputs]
    assert actual.schema.mass_factors == expected.schema.mass_factors
    return True


def get_proposed_role(read_table, table, name):
    with pytest.raises(UnconfirmedSchemaError) as caught:
        read_table(table)
    return caught.value.schema_table.set_index("column").loc[name, "role"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("result", RESULTS)
def test_unnamed_result_is_left_out_or_questioned(read_table, result, layout):
    table = make_lab_table(**LAYOUTS[layout])
    was_read = assert_unchanged_or_asks(read_table, table, table.assign(Qz=RESULTS[result]))
    assert was_read or result not in ("load", "in psi")


@pytest.mark.parametrize("extra", [*SPECIMEN_PROPERTIES, "load"])
def test_specimen_property_is_left_out_without_a_question(read_table, extra):
    table = make_lab_table(cubes=3)
    extended_table = table.assign(Qz=(SPECIMEN_PROPERTIES | RESULTS)[extra])
    assert assert_unchanged_or_asks(read_table, table, extended_table)
    if extra != "load":
        assert "left out: 'Qz'" in " ".join(read_table(extended_table).audit.messages)
    finnish_tables = (each.rename(columns=FINNISH_NAMES) for each in (table, extended_table))
    assert_unchanged_or_asks(read_table, *finnish_tables, roles=FINNISH_ROLES)


def test_unused_column_with_invalid_cells_excludes_no_row(read_table):
    table = make_lab_table(cubes=3)
    extended_table = table.assign(Qz=SPECIMEN_PROPERTIES["mass"]).astype({"Qz": object})
    extended_table.loc[[3, 8], "Qz"] = "#REF!", "broken"
    assert assert_unchanged_or_asks(read_table, table, extended_table)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("result", ["modulus", "rebound"])
def test_proposal_leaves_out_a_likely_result(read_table, result, layout):
    table = make_lab_table(**LAYOUTS[layout]).assign(Qz=RESULTS[result])
    assert get_proposed_role(read_table, table, "Qz") == "ignore"


def test_material_word_does_not_admit_a_function_of_the_target(read_table):
    table = make_lab_table().assign(**{"Cement efficiency": RESULTS["per kg of cement"]})
    assert get_proposed_role(read_table, table, "Cement efficiency") == "ignore"


@pytest.mark.parametrize("mix_count", [12, 40])
@pytest.mark.parametrize("name", ["Oven cured 24h", "Cement paste hardness", "Mass loss (kg/m3)"])
def test_weak_name_does_not_admit_a_result_of_each_mix(read_table, name, mix_count):
    table = make_lab_table(mix_count)
    result = table[STRENGTH][1::3] ** 0.8 * (1 + 0.04 * draw_noise(table)[1::3])
    table[name] = np.repeat(result.round(2).to_numpy(), 3)
    assert get_proposed_role(read_table, table, name) == "ignore"


@pytest.mark.parametrize(
    "name",
    [
        *("Pmax (kN)", "E (GPa)", "ft (MPa)", "Weight (kg)", "Pass/Fail", "Abrasion (mm)"),
        "at 65 degrees C after 18 hours",
    ],
)
def test_result_is_recognised_by_name_or_unit(read_table, name):
    table = make_lab_table(ages=(28,))
    unused = read_table(table.assign(**{name: 5 + draw_noise(table)})).audit.columns.iloc[-1]
    assert (unused["column"], unused["use"]) == (name, "not used: another test result")


@pytest.mark.parametrize("ages", [(7, 28), (28,)])
@pytest.mark.parametrize(
    ("name", "levels"),
    [("Lämpötila", [5, 20, 40]), ("Jaksot No", [0, 50, 100, 150]), ("Säilytys", ["vesi", "ilma"])],
)
def test_unnamed_condition_is_questioned_and_does_not_split_mixes(read_table, name, levels, ages):
    batches = make_compositions(20).loc[np.repeat(range(20), len(levels))]
    table = add_test_results(batches.assign(**{name: levels * 20}), ages)
    table[STRENGTH] = (table[STRENGTH] * (1 - 0.15 * table[name].map(levels.index))).round(1)
    assert get_proposed_role(read_table, table, name) in ("input", "category")
    dataset = read_table(table, roles={"input": name})
    assert (name in dataset.schema.names, dataset.mix_count) == (True, 20)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_unnamed_material_with_an_effect_is_proposed_as_input(read_table, layout):
    table = make_lab_table(**LAYOUTS[layout])
    dose = np.maximum(0, (table["Coarse aggregate"] * 37 % 50) - 10)
    table = table.assign(Qz=dose, **{STRENGTH: (table[STRENGTH] * (1 + dose / 60)).round(1)})
    assert get_proposed_role(read_table, table, "Qz") == "input"


def test_integer_codes_are_a_category(read_table):
    table = make_lab_table(80, (28,))
    codes = draw_levels(table, 1, 2, 3, 4)
    table[STRENGTH] *= np.array([0, 1.2, 0.8, 1.1, 0.9])[codes]
    assert get_proposed_role(read_table, table.assign(Qz=codes), "Qz") == "category"
    named = read_table(table.assign(**{"Material source": codes}))
    assert named.schema.inputs[-1].categories == ("1", "2", "3", "4")


def test_question_names_settings_that_answer_it(read_table):
    table = make_lab_table(80, (28,)).assign(Qz=RESULTS["modulus"])
    with pytest.raises(UnconfirmedSchemaError, match=r"ignore=\[Qz\].*roles.condition=Qz"):
        read_table(table)
    assert "Qz" not in read_table(table, ignore=["Qz"]).schema.names
    assert "Qz" in read_table(table, roles={"condition": "Qz"}).schema.names


def test_all_questions_are_asked_together(read_table):
    table = make_lab_table(ages=(24, 168, 672)).assign(Qz=RESULTS["modulus"])
    with pytest.raises(UnconfirmedSchemaError) as caught:
        read_table(table.assign(Strength=table.pop(STRENGTH) * 145))
    assert [(question.topic, question.columns) for question in caught.value.questions] == [
        (Topic.UNIT, ("Strength",)),
        (Topic.UNIT, ("Age",)),
        (Topic.ROLE, ("Qz",)),
    ]


def test_meaningless_headers_are_questioned(read_table, yeh):
    table = yeh.iloc[::40].set_axis([f"c{number}" for number in range(1, 10)], axis=1)
    with pytest.raises(UnconfirmedSchemaError, match="'c2', 'c3', 'c5'"):
        read_table(table, target="c9")


def test_columns_passed_to_fit_are_confirmed():
    table = make_lab_table().assign(Qz=RESULTS["modulus"])
    model = StrengthRegressor(model="networks", members=2, detail=False)
    assert "Qz" in model.fit(table.drop(columns=STRENGTH), table[STRENGTH]).schema_.names


UNIT_SPELLINGS = [
    *("(kg/m3)", "[kg/m³]", "kg per m3", "(kg·m-3)", "(KG/CUM)", "(kg)", "(кг/м3)", "(g/l)"),
]
AGE_FORMATS = ["{}", "{} days", "{}-day", "{}d", "{} jours", "{}天"]
FOOTERS = ["", "Notes: 1) cured in water\n2) 150 mm cubes\n", "Keskiarvo,{means}\n", ",{means}\n"]


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    layout=st.sampled_from(["ages", "cubes", "cubes at one age"]),
    extras=st.sets(st.sampled_from(list(SPECIMEN_PROPERTIES)), max_size=3),
    scales=st.lists(st.floats(0.01, 500), max_size=2),
    spelling=st.sampled_from(UNIT_SPELLINGS),
    age_format=st.sampled_from(AGE_FORMATS),
    footer=st.sampled_from(FOOTERS),
)
def test_extra_columns_and_footers_change_nothing_unconfirmed(
    read_table, seed, layout, extras, scales, spelling, age_format, footer
):
    table = make_lab_table(seed=seed, **LAYOUTS[layout])
    extended = table.assign(
        **{f"Q{name[:3]}": SPECIMEN_PROPERTIES[name] for name in sorted(extras)},
        **{"Z" + "xy"[index]: table[STRENGTH] * scale for index, scale in enumerate(scales)},
    )
    means = extended.mean(numeric_only=True).round(2).reindex(extended.columns)
    extended = extended.assign(Age=table["Age"].map(age_format.format))
    extended = extended.rename(columns={name: f"{name} {spelling}" for name in INGREDIENTS})
    extended.insert(0, "Ref", "A")
    footer = footer.format(means=",".join(map(str, means.astype(object).fillna(""))))
    assert_unchanged_or_asks(read_table, table, extended.to_csv(index=False) + footer)


@pytest.mark.parametrize("names", [{}, FINNISH_NAMES], ids=["English", "Finnish"])
@pytest.mark.parametrize("extra", ["class", "with zeros", "sparse", "mass"])
def test_results_beside_one_noisy_test_of_each_mix(read_table, yeh, extra, names):
    table = yeh[yeh["age"] == 28].drop(columns=["age", "blast_furnace_slag"])
    table = table.set_axis([*INGREDIENTS, STRENGTH], axis=1)
    tensile = (0.3 * table[STRENGTH] ** 0.67 * (1 + 0.1 * draw_noise(table))).round(2)
    column = {
        "class": "K" + (table[STRENGTH] // 10).astype(int).astype(str),
        "with zeros": table[STRENGTH] * 22.5 * (draw_noise(table) > -1),
        "sparse": tensile.where(draw_noise(table, 1) > 0.3),
        "mass": SPECIMEN_PROPERTIES["mass"](table),
    }[extra]
    table = table.rename(columns=names)
    roles = {"input": list(table.columns[:-1])} if names else {}
    assert_unchanged_or_asks(read_table, table, table.assign(Qz=column), roles=roles)


@pytest.mark.parametrize("name", ["Rubber (%)", "Replacement (%)"])
@pytest.mark.parametrize("step", [1, 5])
def test_dose_series_on_one_base_composition_is_read(read_table, name, step):
    table = add_test_results(make_compositions(1).loc[[0] * 11], (28,))
    index = np.arange(11)
    dataset = read_table(table.assign(**{name: step * index, STRENGTH: 50 - 2.1 * index**1.1}))
    assert (name in dataset.schema.names, dataset.mix_count) == (True, 11)
