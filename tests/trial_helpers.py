"""A small synthetic laboratory for the tests of `suggest`."""

from functools import cache

import pandas as pd
from design_helpers import fit_table
from labs import INGREDIENTS, make_compositions, make_lab_table

from concrete_torch.mix_design.trials.forecast import TrialForecaster
from concrete_torch.mix_design.trials.problem_builder import build_trial_problem
from concrete_torch.mix_design.trials.settings import TrialSettings

TABLE = make_lab_table(12, ages=(7, 28))
CANDIDATES = make_compositions(60, seed=1)[INGREDIENTS].set_axis(range(100, 160))
RANGES = pd.DataFrame(
    {
        "material": ["cement", "slag", "water", "coarse_aggregate", "fine_aggregate"],
        "min": [200, 0, 150, 900, 600],
        "max": [450, 200, 200, 1150, 950],
    }
)


@cache
def get_model():
    return fit_table(TABLE)


def create_forecaster(model, **settings):
    problem = build_trial_problem(model, TrialSettings(candidates=CANDIDATES, **settings), 0.3)
    mixes = problem.set_age(problem.candidates.mixes)
    return TrialForecaster.fit(problem, problem.model, mixes), mixes
