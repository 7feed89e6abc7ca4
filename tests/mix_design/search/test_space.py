"""The mixes that the search space produces."""

import numpy as np
from design_helpers import YEH_GRAVITIES, build_problem
from hypothesis import given
from hypothesis import strategies as st

from concrete_torch.mix_design import build_design_problem
from concrete_torch.mix_design.specification import Specification


@given(seed=st.integers(0, 1000), air=st.floats(0, 0.06))
def test_every_decoded_mix_yields_one_cubic_metre(fitted, seed, air):
    space = build_problem(fitted.model_, 30, air=air).space
    mixes = space.decode(np.random.default_rng(seed).uniform(-0.2, 1.2, (50, 7)))
    np.testing.assert_allclose(mixes[:, :7] @ (1 / YEH_GRAVITIES) / 1000 + air, 1, atol=2e-4)


@given(seed=st.integers(0, 1000), min_dose=st.sampled_from([None, 80]))
def test_decoded_mixes_satisfy_minimum_doses_and_exclusive_materials(fitted, seed, min_dose):
    doses = {"slag": min_dose} if min_dose else {}
    specification = Specification(30, either=["GGBS", "fly ash"], least_dose=doses, widen="all")
    space = build_design_problem(fitted.model_, specification).space
    slag, ash, _, dose = space.decode(np.random.default_rng(seed).random((200, 7)) ** 2)[:, 1:5].T
    assert (slag.any(), ash.any(), (slag * ash).any()) == (True, True, False)
    assert slag[slag > 0].min() >= (min_dose or 11)
    assert (ash[ash > 0].min() >= 24.5, dose[dose > 0].min() >= 1.7) == (True, True)
