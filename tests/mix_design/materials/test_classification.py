"""Inputs that are derived from the materials follow them in every proposal."""

import numpy as np
import pandas as pd
from design_helpers import SMALL_TABLE, YEH_CARBON, fit_model, fit_table, propose_with_short_budget

from concrete_torch.mix_design import build_design_problem
from concrete_torch.mix_design.specification import Specification


def test_us_units_recycled_aggregate_and_derived_inputs(yeh):
    masses, recycled_fraction = yeh.iloc[:, :7] / 0.5932764, np.arange(1030) // 5 % 3 / 4
    masses = masses.assign(
        RCA=masses["coarse_aggregate"] * recycled_fraction,
        coarse_aggregate=masses["coarse_aggregate"] * (1 - recycled_fraction),
    )
    binder = masses.iloc[:, :3].sum(axis=1)
    X = masses.rename(columns="{} (lb/yd3)".format).assign(
        age=yeh["age"],
        **{"w/b": masses["water"] / binder, "SP/B (%)": 100 * masses["superplasticizer"] / binder},
    )
    model = fit_model(X, (yeh.iloc[:, -1] / 0.006894757).rename("fc (psi)"))
    materials = pd.DataFrame({"material": ["RCA"], "carbon": [0.01]})
    mixes = propose_with_short_budget(
        model, "30 MPa", limits={"recycled_share.min": "30%"}, materials=materials
    )
    binder = mixes.iloc[:, :3].sum(axis=1)
    np.testing.assert_allclose(
        mixes[["w/b", "SP/B (%)"]],
        mixes.iloc[:, [3, 4]].div(binder, axis=0) * [1, 100],
        rtol=1e-6,
        atol=1e-9,
    )
    np.testing.assert_allclose(mixes["carbon"], mixes.iloc[:, :8] @ [*YEH_CARBON, 0.01] * 0.5932764)
    assert (mixes.iloc[:, 7] / (mixes.iloc[:, 7] + mixes.iloc[:, 5])).min() >= 0.3 - 1e-12
    fixed_ratio = propose_with_short_budget(
        model, "25 MPa", fixed={"w/b": 0.45}, materials=materials
    )
    np.testing.assert_allclose(fixed_ratio["water_binder"], 0.45, atol=0.0021)
    assert mixes["predicted"].min() >= 30 / 0.006894757 + 1200


def test_limit_on_a_rounded_ratio_column_applies_to_the_true_ratio():
    ratio = SMALL_TABLE["Water"] / (SMALL_TABLE["Cement"] + SMALL_TABLE["Fly ash"])
    mixes = propose_with_short_budget(
        fit_table(SMALL_TABLE.assign(**{"w/b": ratio.round(2)})), 25, fixed={"w/b": 0.45}
    )
    ratio = mixes["Water"] / (mixes["Cement"] + mixes["Fly ash"])
    np.testing.assert_allclose(mixes["w/b"], ratio, rtol=1e-12)
    assert ratio.between(0.448 - 1e-12, 0.45 + 1e-12).all()


def test_derived_ratios_use_the_binder_of_the_table_when_a_role_is_stated():
    binder = SMALL_TABLE["Cement"] + SMALL_TABLE["Fly ash"]
    ratios = {"w/b": SMALL_TABLE["Water"] / binder, "SCM%": SMALL_TABLE["Fly ash"] / binder}
    table = SMALL_TABLE.assign(SF=10.0 * (SMALL_TABLE.index // 2 % 4), **ratios)
    materials = pd.DataFrame({"material": ["SF"], "role": ["silica_fume"]})
    specification = Specification(30, materials=materials, widen="all")
    space = build_design_problem(fit_table(table), specification).space
    mixes = space.schema.to_frame(space.decode(np.random.default_rng(0).random((20, 7))))
    binder = mixes["Cement"] + mixes["Fly ash"]
    assert mixes["SF"].max() > 0
    np.testing.assert_allclose(mixes[list(ratios)], mixes[["Water", "Fly ash"]].div(binder, axis=0))
