"""The example mix that an export opens with."""

import labs
import numpy as np
import pandas as pd
from export_helpers import COMPOSITION, SMALL_NETWORKS, fit_model

from concrete_torch.models.ensemble.example import build_example


def test_example_is_not_the_centre_point_of_a_symmetric_design():
    midpoint, steps = np.array(list(COMPOSITION.values())), np.diag([40, 20, 10, 1, 50, 50])
    design = pd.DataFrame(
        [midpoint, *(midpoint + steps), *(midpoint - steps)], columns=labs.INGREDIENTS
    )
    model = fit_model(labs.add_test_results(design), **SMALL_NETWORKS)
    assert not np.isclose(design, build_example(model)[:-1], rtol=0.01).all(1).any()
