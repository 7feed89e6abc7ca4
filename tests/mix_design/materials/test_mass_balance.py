"""The mass balance that exports use."""

import labs
import pandas as pd
import pytest
from design_helpers import get_plant_model
from export_helpers import SMALL_NETWORKS, fit_model

from concrete_torch.mix_design.materials.mass_balance import MassBalance


def test_filler_is_a_material_but_not_cementitious():
    table = labs.make_lab_table(20).rename(columns={"Fly ash": "Limestone powder"})
    model = fit_model(table, **SMALL_NETWORKS)
    balance = MassBalance.from_model(model)
    assert model.schema.names.index("Limestone powder") in balance.converter.materials
    assert [model.schema.names[index] for index in balance.cementitious_indices] == ["Cement"]


def test_user_materials_replace_the_builtin_properties():
    table = pd.DataFrame(
        {"material": ["Cement"], "carbon (kg/t)": [912], "specific gravity": [3.07]}
    )
    cement = MassBalance.from_model(get_plant_model(), table).converter.materials[0]
    assert (cement.carbon, cement.specific_gravity) == pytest.approx((0.912, 3.07))
