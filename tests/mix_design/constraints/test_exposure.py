"""Exposure rules, recomputed from the standards without the package's tables or code."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from design_helpers import SHORT_BUDGET_OVERRIDES

from concrete_torch import StrengthRegressor
from concrete_torch.data.inference.resolution import infer_frame_schema
from concrete_torch.data.schema import Target
from concrete_torch.errors import InputError
from concrete_torch.mix_design import build_design_problem
from concrete_torch.mix_design.constraints import compute_total_violation
from concrete_torch.mix_design.materials.proportions import build_proportion
from concrete_torch.mix_design.specification import Specification

# Maximum water/cement, minimum cement, minimum cylinder and cube strengths, minimum air.
EN_CLASSES = {
    "X0": (np.inf, 0, 12, 15, 0),
    "XC1": (0.65, 260, 20, 25, 0),
    "XC2": (0.60, 280, 25, 30, 0),
    "XC3": (0.55, 280, 30, 37, 0),
    "XC4": (0.50, 300, 30, 37, 0),
    "XS1": (0.50, 300, 30, 37, 0),
    "XS2": (0.45, 320, 35, 45, 0),
    "XS3": (0.45, 340, 35, 45, 0),
    "XD1": (0.55, 300, 30, 37, 0),
    "XD2": (0.55, 300, 30, 37, 0),
    "XD3": (0.45, 320, 35, 45, 0),
    "XF1": (0.55, 300, 30, 37, 0),
    "XF2": (0.55, 300, 25, 30, 0.04),
    "XF3": (0.50, 320, 30, 37, 0.04),
    "XF4": (0.45, 340, 30, 37, 0.04),
    "XA1": (0.55, 300, 30, 37, 0),
    "XA2": (0.50, 320, 30, 37, 0),
    "XA3": (0.45, 360, 35, 45, 0),
}
# Maximum water/cementitious, minimum cylinder strength in MPa and in psi, air.
ACI_CLASSES = {
    **dict.fromkeys(["F0", "S0", "W0", "W1", "C0", "C1"], (np.inf, 17, 2500, 0)),
    "F1": (0.55, 24, 3500, 0.05),
    "F2": (0.45, 31, 4500, 0.06),
    "F3": (0.40, 35, 5000, 0.06),
    **dict.fromkeys(["S1", "W2"], (0.50, 28, 4000, 0)),
    **dict.fromkeys(["S2", "S3"], (0.45, 31, 4500, 0)),
    "C2": (0.40, 35, 5000, 0),
}
# Names by kind. One that starts with "NB" has no inferable role, so materials= states its role.
ADDITION_NAMES = {
    "slag": ["GGBS", "Blast furnace slag", "矿渣", "NB1"],
    "fly_ash": ["Fly ash", "PFA", "Flugasche", "NB2"],
    "silica_fume": ["Silica fume", "Microsilica", "NB3"],
    "pozzolan": ["Metakaolin", "RHA", "Natural pozzolan", "Calcined clay", "Trass", "NB4"],
    "filler": ["Limestone powder", "Kalksteinmehl", "Quartz flour", "石灰石粉", "Filler", "NB5"],
}
KINDS = {name: kind for kind, names in ADDITION_NAMES.items() for name in names}
GRAVITIES = np.array([3.15, 2.6, 2.6, 2.6, 1.0, 1.1, 1.2, 2.68, 2.64])
TARGET = Target("Strength", unit="MPa")
EPSILON = 1e-9


def list_columns(additions):
    return ["Cement", *additions, "Water", "SP", "Retarder", "Gravel", "Sand"]


def build_table():
    """Mixes that leave 2% to 7% for air, and are strong enough for the classes' limits to bind."""
    generator = np.random.default_rng(0)
    low, high = [200, -40, -40, -20, 135, 0.5, 0.1, 900], [480, 160, 120, 60, 200, 6, 1.5, 1050]
    masses = generator.uniform(low, high, (160, 8)).clip(min=0).round(1)
    sand = (generator.uniform(930, 980, 160) - masses @ (1 / GRAVITIES[:8])) * GRAVITIES[8]
    strength = 28 * masses[:, :4].sum(1) / masses[:, 4] + generator.normal(0, 1, 160)
    columns = list_columns(["Slag", "Fly ash", "Silica fume"])
    return pd.DataFrame(np.column_stack((masses, sand.round())), columns=columns), strength


EXPOSURE_TABLE, STRENGTHS = build_table()


@pytest.fixture(scope="module")
def rename_additions():
    """One model, with the roles that training would infer from other names of its additions."""
    regressor = StrengthRegressor(model="networks", detail=False, members=2)
    model = regressor.fit(EXPOSURE_TABLE, pd.Series(STRENGTHS, name="Strength (MPa)")).model_

    def rename(additions, roles=None):
        columns = [f"{name} (kg/m3)" for name in list_columns(additions)]
        schema = infer_frame_schema(EXPOSURE_TABLE.set_axis(columns, axis=1), TARGET, roles)[0]
        inputs = zip(schema.inputs, list_columns(additions), strict=True)
        renamed = tuple(replace(column, name=name) for column, name in inputs)
        return replace(model, schema=replace(schema, inputs=renamed))

    return rename


def build_materials(additions, **columns):
    roles = [KINDS.get(name) if name.startswith("NB") else None for name in additions]
    table = {
        "material": [*additions, "Retarder"],
        "carbon": [0.02, 0.02, 0.02, 1.5],
        "specific_gravity": [2.6, 2.6, 2.6, 1.2],
        "role": [*roles, None],
    }
    return pd.DataFrame(table | columns)


def recompute_rules(mixes, class_name, retarder_water=0.7):
    """Return each of the class's limits on contents as (value, minimum, maximum)."""
    slag, ash, fume, pozzolan = (
        mixes[[name for name in mixes if KINDS.get(name) == kind]].sum(axis=1)
        for kind in ("slag", "fly_ash", "silica_fume", "pozzolan")
    )
    cement, water = mixes["Cement"], mixes["Water"]
    if class_name in EN_CLASSES:
        max_ratio, min_cement = EN_CLASSES[class_name][:2]
        binder = cement + 0.4 * np.minimum(ash, 0.33 * cement) + 0.6 * np.minimum(slag, cement)
        binder += np.minimum(fume, 0.11 * cement) * (class_name not in ("XF2", "XF4"))
        litres = mixes["SP"] / 1.1 + mixes["Retarder"] / 1.2 * (retarder_water > 0)
        admixture_water = 0.7 * mixes["SP"] + retarder_water * mixes["Retarder"]
        water = water + admixture_water * (litres > 3 + EPSILON)
        return [(water / binder, -np.inf, max_ratio), (binder, min_cement, np.inf)]
    binder = cement + slag + ash + fume + pozzolan
    caps = [
        (ash + pozzolan, 0.25),
        (slag, 0.5),
        (fume, 0.1),
        (ash + pozzolan + fume, 0.35),
        (binder - cement, 0.5),
    ]
    maxima = [(water, ACI_CLASSES[class_name][0]), *caps * (class_name == "F3")]
    return [(mass / binder, -np.inf, maximum) for mass, maximum in maxima]


def get_class_strength(class_name, specimen):
    if class_name in EN_CLASSES:
        return EN_CLASSES[class_name][2 + (specimen == "cube")]
    return ACI_CLASSES[class_name][1] / (0.8 if specimen == "cube" else 1)


def draw_case(seed):
    generator = np.random.default_rng(seed)
    additions = generator.choice(list(KINDS), 3, replace=False).tolist()
    # F3 alone has caps, so it is drawn more often.
    first = "F3" if seed % 4 == 0 else generator.choice([*EN_CLASSES, *ACI_CLASSES])
    classes = [str(first), *generator.choice([*EN_CLASSES, *ACI_CLASSES], seed % 3).tolist()]
    return generator, additions, classes, str(generator.choice(["cube", "cylinder"]))


@pytest.fixture
def build_exposure_problem(rename_additions):
    def build(additions=("GGBS", "Metakaolin", "Silica fume"), strength=25, **settings):
        defaults = {"materials": build_materials(additions), "specimen": "cylinder"}
        specification = Specification(strength, **defaults | settings)
        return build_design_problem(rename_additions(additions), specification)

    return build


@pytest.mark.parametrize("seed", range(8))
def test_mixes_csv_satisfies_every_rule_and_limit(rename_additions, run, monkeypatch, seed):
    # These tests need only mixes.csv.
    monkeypatch.setattr("concrete_torch.workflows.design.write_design_report", lambda *_: None)
    generator, additions, classes, specimen = draw_case(seed)
    rename_additions(additions).save("model.safetensors")
    build_materials(additions).to_csv("materials.csv", index=False)
    max_ratio, max_addition, max_paste = generator.uniform([0.42, 30, 350], [0.55, 90, 400]).round(
        2
    )
    settings = [
        *["run=model.safetensors", "materials=materials.csv", "out=design", "strength=20"],
        *[f"exposure=[{','.join(classes)}]", f"specimen={specimen}", "widen=all", f"seed={seed}"],
        f"limits.water_binder.max={max_ratio}",
        f"limits.paste.max={max_paste}",
        f"limits.{additions[0]}.max={max_addition}",
    ]
    run("design", *SHORT_BUDGET_OVERRIDES, *settings)

    mixes = pd.read_csv(Path("design/mixes.csv"))
    volumes = mixes[list_columns(additions)] / GRAVITIES
    binder = mixes[["Cement", *(name for name in additions if KINDS[name] != "filler")]].sum(axis=1)
    np.testing.assert_allclose(mixes["water_binder"], mixes["Water"] / binder)
    rules = [
        *(rule for name in classes for rule in recompute_rules(mixes, name)),
        (mixes["Water"] / binder, 0, max_ratio),
        (mixes[additions[0]], 0, max_addition),
        (volumes.iloc[:, :7].sum(axis=1), 0, max_paste),
    ]
    for values, minimum, maximum in rules:
        assert values.between(minimum - EPSILON, maximum + EPSILON).all()
    air = max(0.02, *((EN_CLASSES | ACI_CLASSES)[name][-1] for name in classes))
    np.testing.assert_allclose(1 - volumes.sum(axis=1) / 1000, air, atol=5e-4)
    specified = max(20, *(get_class_strength(name, specimen) for name in classes))
    if any(name in EN_CLASSES for name in classes):
        required = specified + 8
    else:
        required = 1.1 * specified + 5 if specified > 35 else specified + (7, 8.3)[specified >= 21]
    np.testing.assert_allclose(mixes["required"], required)
    assert (mixes["predicted"] - mixes["allowance"]).min() >= required - EPSILON
    assert mixes["lower"].min() >= specified


@pytest.mark.parametrize("class_name", [*EN_CLASSES, *ACI_CLASSES])
def test_each_class_accepts_exactly_the_mixes_that_the_standard_does(rename_additions, class_name):
    for seed in range(3):
        generator, additions, _, specimen = draw_case(
            [*EN_CLASSES, *ACI_CLASSES].index(class_name) + 100 * seed
        )
        retarder_water = generator.choice([0, 0.4, 0.7])
        materials = build_materials(additions, water_fraction=[None, None, None, retarder_water])
        specification = Specification(
            10, exposure=class_name, specimen=specimen, materials=materials, widen="all"
        )
        problem = build_design_problem(rename_additions(additions), specification)
        masses = EXPOSURE_TABLE.to_numpy()
        mixes = EXPOSURE_TABLE.set_axis(list_columns(additions), axis=1)
        expected = np.all(
            [
                values.between(low - EPSILON, high + EPSILON)
                for values, low, high in recompute_rules(mixes, class_name, retarder_water)
            ],
            axis=0,
        )
        violation = compute_total_violation(problem.limits, problem.create_candidates(masses))
        np.testing.assert_array_equal(violation <= EPSILON, expected)
        assert problem.requirements[0].specified == pytest.approx(
            get_class_strength(class_name, specimen)
        )


@pytest.mark.parametrize(
    ("class_name", "paste", "expected"),
    [
        ("F3", [220, 0, 200, 0, 160, 2, 0], 200 / 420),
        ("XC4", [270, 0, 0, 29.7, 164, 2, 0], 164 / 299.7),
        ("XF4", [350, 0, 0, 30, 160, 2, 0], 160 / 350),
        ("XC4", [330, 0, 0, 0, 164, 2.2, 1.3], (164 + 0.7 * 3.5) / 330),
    ],
)
def test_mix_that_violates_a_class_is_rejected(build_exposure_problem, class_name, paste, expected):
    mix = np.array([[*paste, 1000, 750]], float)
    problem = build_exposure_problem(exposure=class_name)
    candidates = problem.create_candidates(mix)
    failed = [
        limit.compute_value(candidates)[0]
        for limit in problem.limits
        if limit.compute_violation(candidates)[0] > 0
    ]
    assert failed[0] == pytest.approx(expected)


@pytest.mark.parametrize("class_name", ["F0", "F1", "F2", "F3", "S1"])
def test_strength_in_psi_selects_the_inch_pound_edition(build_exposure_problem, class_name):
    specified = (
        build_exposure_problem(strength="2000 psi", exposure=class_name).requirements[0].specified
    )
    assert specified / 0.006894757 == pytest.approx(ACI_CLASSES[class_name][2])


def test_air_may_be_one_point_lower_from_35_mpa(build_exposure_problem):
    assert build_exposure_problem(exposure="F3").space.air.fraction == 0.06
    for settings in (
        {"exposure": "F3"},
        {"exposure": "F3", "specimen": "cube"},
        {"exposure": "F2", "strength": 35},
        {"exposure": ["F2", "F1"], "strength": "5000 psi"},
    ):
        assert build_exposure_problem(air="5%", **settings).space.air.fraction == 0.05
    for settings, message in (
        ({"exposure": "F3", "air": "4.5%"}, "F3 needs 5% air"),
        ({"exposure": "F2", "strength": 34.9}, "needs 6% air.*5% from strength=35"),
        ({"exposure": "F2", "strength": 40, "specimen": "cube"}, "needs 6% air"),
        ({"exposure": "F2", "strength": 40, "specimen": None}, "specimen=cylinder"),
        ({"exposure": "XF2", "strength": 50, "air": "3%"}, "needs 4% air"),
    ):
        with pytest.raises(InputError, match=message):
            build_exposure_problem(**{"air": "5%"} | settings)


def test_en_class_selects_the_en_margin_unless_code_is_set(build_exposure_problem):
    rules = pd.DataFrame(
        {"class": ["XM1", "MX", "A"], "code": [None, "EN", None], "least_cube": 20}
    )
    for settings, expected in (
        ({}, 49),
        ({"exposure": "C2"}, 49),
        ({"exposure": "xc1"}, 48),
        ({"exposure": ["C2", "XC1"]}, 48),
        ({"exposure": "XC1", "code": "aci"}, 49),
        ({"exposure": "C2", "code": "en"}, 48),
        ({"exposure": "XM1", "exposure_rules": rules}, 48),
        ({"exposure": "MX", "exposure_rules": rules}, 48),
        ({"exposure": "A", "exposure_rules": rules}, 49),
    ):
        requirement = build_exposure_problem(strength=40, **settings).requirements[0]
        assert requirement.required_mean == pytest.approx(expected)


def test_filler_counts_only_by_k_filler(build_exposure_problem):
    mix = np.array([[300.0, 100, 40, 0, 160, 5, 0, 1000, 750]])
    rules = {"class": ["XC4"], "most_water_binder": 0.6, "k_other": 1}
    for columns, binder in ((rules, 340), (rules | {"k_filler": 0.25}, 365)):
        additions = ["Limestone powder", "Metakaolin", "GGBS"]
        problem = build_exposure_problem(
            additions, exposure="XC4", exposure_rules=pd.DataFrame(columns)
        )
        assert problem.limits[0].compute_value(problem.create_candidates(mix))[0] == pytest.approx(
            160 / binder
        )
        assert "admixture_water_above" in problem.exposure.unchecked_requirements[0]


@pytest.mark.parametrize("name", ["NB1", "SF", "Steel slag", "Limestone", "Filler (fly ash)"])
def test_material_with_unknown_role_raises(build_exposure_problem, name):
    additions = [name, "PFA", "Trass"]
    unstated = build_materials(additions, role=None)
    for settings in ({}, {"exposure": "C2"}, {"limits": {"binder.max": 400}}):
        with pytest.raises(InputError, match="is unknown.*'role' of materials=FILE"):  # noqa: RUF043
            build_exposure_problem(additions, materials=unstated, **settings)
    assert (
        build_exposure_problem(additions, materials=unstated, fixed={name: 0}).space.upper[1] == 0
    )
    mix = np.array([[200.0, 150, 50, 0, 160, 5, 0, 1000, 750]])
    for role, binder in (("slag", 400), ("GGBS", 400), ("Filler", 250), ("other_material", 250)):
        materials = build_materials(additions, role=[role, None, None, None])
        converter = build_exposure_problem(
            additions, materials=materials, exposure="C2"
        ).space.converter
        assert build_proportion(converter, "water_binder").evaluate(mix)[0] == pytest.approx(
            160 / binder
        )
    with pytest.raises(InputError, match="must be one of cement, slag"):
        build_exposure_problem(additions, materials=unstated.assign(role="glue"))


def test_binder_of_unknown_kind_raises_only_for_dependent_classes(rename_additions):
    def build(name, exposure, role="other_binder"):
        additions = [name, "PFA", "Trass"]
        specification = Specification(45, exposure=exposure, materials=build_materials(additions))
        return build_design_problem(rename_additions(additions, {role: 2}), specification)

    for name, exposure in (("Qy", "C2"), ("Qy", "XC4"), ("SCM", "F3")):
        with pytest.raises(InputError, match=f"role of '{name}'.*affects '{exposure}'"):
            build(name, exposure)
    mix = np.array([[200.0, 150, 50, 0, 160, 5, 0, 1000, 750]])
    assert build("Qy", None).limits == ()
    for problem, binder in (
        (build("SCM", "C2"), 400),
        (build("Qy", "C2", "pozzolan"), 400),
        (build("Qy", "C2", "filler"), 250),
    ):
        assert problem.limits[0].compute_value(problem.create_candidates(mix))[0] == pytest.approx(
            160 / binder
        )
