"""Reference ranges, on a synthetic plant whose strength function is available."""

import numpy as np
import pandas as pd
from design_helpers import (
    LAB_GRAVITIES,
    PLANT_COMPOSITIONS,
    PLANT_TABLE,
    compute_true_strength,
    fit_model,
    get_plant_model,
    propose_with_short_budget,
)
from labs import INGREDIENTS, STRENGTH

from concrete_torch.mix_design import build_design_problem
from concrete_torch.mix_design.specification import Specification


def test_proposals_stay_within_the_ranges_of_similar_mixes():
    plant = get_plant_model()
    mixes = propose_with_short_budget(plant, 30)
    binder = mixes["Cement"] + mixes["Fly ash"]
    expected = {
        "paste": mixes[INGREDIENTS[:4]] @ (1 / LAB_GRAVITIES[:4]),
        "sand_ratio": mixes["Sand"] / (mixes["Sand"] + mixes["Coarse aggregate"]),
        "replacement_share": mixes["Fly ash"] / binder,
        "admixture_share": mixes["SP"] / binder,
    }
    np.testing.assert_allclose(mixes[list(expected)], pd.DataFrame(expected))
    similar = PLANT_COMPOSITIONS[compute_true_strength(PLANT_COMPOSITIONS).between(30, 50)]
    dose = similar["SP"] / (similar["Cement"] + similar["Fly ash"])
    for mix in mixes.itertuples():
        assert ((similar["Water"] <= mix.Water) & (dose <= mix.admixture_share)).sum() >= 5
    assert mixes["Cement"].min() >= similar["Cement"].min()
    assert not plant.outside_data(mixes).any()
    assert "".join(mixes.attrs["working"]).count("no slump model") == 1

    paste = mixes[INGREDIENTS[:3]].to_numpy()
    assert np.sort(np.abs(paste - paste[:, None]).max(2), axis=1)[:, 1].min() > 5

    unrestricted = propose_with_short_budget(plant, 30, widen="all", proposals=1)
    assert unrestricted["carbon"][0] < mixes["carbon"][0]
    assert unrestricted["beyond_practice"][0] > 0


def test_similar_mixes_exclude_mortars_unless_the_fixed_condition_has_only_mortars():
    is_mortar = PLANT_TABLE.index >= 120
    X = PLANT_TABLE.drop(columns=STRENGTH).assign(Site=np.where(is_mortar, "shop", "yard"))
    X.loc[is_mortar, "Sand"] += X.loc[is_mortar, "Coarse aggregate"]
    X.loc[is_mortar, "Coarse aggregate"] = 0
    for table, fixed, expects_mortars in (
        (X.drop(columns="Site"), {}, False),
        (X, {"Site": "shop"}, True),
    ):
        problem = build_design_problem(
            fit_model(table, PLANT_TABLE[STRENGTH]), Specification(30, fixed=fixed)
        )
        assert set(problem.reference_ranges.similar_masses[:, 4] == 0) == {expects_mortars}
