"""The comparison with the training mixes."""

import numpy as np
from design_helpers import YEH_CARBON, build_problem, fit_model

from concrete_torch.mix_design.results import Design, compute_savings
from concrete_torch.models.fitting.row_limits import RowLimits


def test_savings_use_all_training_mixes_not_the_reference_sample(yeh):
    model = fit_model(
        yeh.iloc[:, :-1], yeh.iloc[:, -1], row_limits=RowLimits(max_reference_rows=100)
    )
    problem = build_problem(model, 30, limits={"cement.max": 380})
    means = yeh.query("age == 28 and cement <= 380").groupby(list(yeh.columns[:7])).mean()
    carbon = means.index.to_frame()[means.iloc[:, -1] >= 38.3] @ YEH_CARBON
    table = compute_savings(Design(problem, problem.space.training_inputs[:1]))
    assert len(model.domain.training_inputs) == 100
    assert f"the {len(carbon)} tested" in table["against"][1]
    np.testing.assert_allclose(table["reference"], [carbon.min(), carbon.median()], rtol=1e-6)
