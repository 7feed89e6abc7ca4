"""Reading and scaling the current mix."""

import numpy as np
import pandas as pd
import pytest
from design_helpers import PLANT_COMPOSITIONS, build_problem, get_plant_model

from concrete_torch.errors import InputError
from concrete_torch.mix_design import load_current_mix


def test_current_mix_is_scaled_to_one_cubic_metre(fitted):
    problem = build_problem(fitted.model_, 30)
    exact = problem.space.decode(np.full((1, 7), 0.3))[0, :7]
    for scale in (0.9, 1.06):
        today = load_current_mix(
            problem, dict(zip(fitted.schema_.names, scale * exact, strict=False))
        )
        np.testing.assert_allclose(today.mix[0, :7], exact, rtol=1e-3)
        assert (today.has_yield_error, today.original_yield) == (
            True,
            pytest.approx(scale, abs=5e-4),
        )


def test_current_mix_is_equal_from_every_source(tmp_path):
    plant = get_plant_model()
    problem, mix = build_problem(plant, 30), PLANT_COMPOSITIONS.iloc[0].copy()
    mix["Fly ash"] = 0
    labelled = pd.DataFrame([PLANT_COMPOSITIONS.iloc[1], mix]).assign(Mix=["C25", "C30"])
    labelled.to_excel(tmp_path / "all.xlsx", index=False)
    vertical = (mix.drop("Fly ash") / 0.5932764).rename_axis("Material").rename("lb/yd3")
    vertical.to_csv(tmp_path / "vertical.csv")
    mix.to_frame().T.to_csv(tmp_path / "one.csv", index=False)
    for source in (
        mix,
        labelled[1:],
        tmp_path / "one.csv",
        tmp_path / "vertical.csv",
        {"file": tmp_path / "all.xlsx", "row": 3},
        {"file": tmp_path / "all.xlsx", "row": "c30"},
    ):
        expected = load_current_mix(problem, mix.to_dict()).mix
        np.testing.assert_allclose(load_current_mix(problem, source).mix, expected, rtol=1e-6)
    for source, message in (
        (tmp_path / "all.xlsx", "today.row="),
        (pd.concat([mix, pd.Series({"Slag": 50})]), "'Slag', which the model never saw"),
        (mix.drop("Water"), "also needs 'Water'"),
    ):
        with pytest.raises(InputError, match=message):
            load_current_mix(problem, source)
