"""Forecasts of trials for a `TrialProblem`, given its tested and its pending mixes."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from concrete_torch.arrays import Floats
from concrete_torch.mix_design.trials.acquisition import ExpectedSaving, Trials
from concrete_torch.mix_design.trials.posterior import (
    DEGREES_OF_FREEDOM,
    JointPosterior,
    draw_errors,
)
from concrete_torch.mix_design.trials.problem import TrialProblem
from concrete_torch.models.ensemble.model import StrengthModel

# A larger table is reduced to the tests of the mixes whose prediction is nearest to the target.
_MAX_TEST_COUNT = 400
# Of the mixes whose results are still to come, this many with the highest expected saving count.
_MAX_OPEN_MIX_COUNT, _MAX_SCREENED_MIX_COUNT = 24, 2000
_SEARCH_SAMPLE_COUNT, _REPORT_SAMPLE_COUNT = 256, 4096
# While no mix qualifies, savings are measured from this multiple of the highest objective. Reaching
# the targets then matters more than the objective does.
_INFEASIBLE_OBJECTIVE_FACTOR = 2.0
# A search of the whole region finds where the model overestimates. See `JointPosterior`.
_SEARCH_SELECTION_BIAS = 0.4
# The mean, on the transformed scale, that represents a result which has reached its target.
_PASSED_MEAN = 1e3


class TrialForecast(NamedTuple):
    """The forecast of a round. Strengths are [trials, targets], and corrected for air.

    Attributes:
        predicted: The model's predictions.
        mean: The forecasts, which are the medians of the joint posterior.
        lower: The lower ends of the prediction intervals.
        upper: The upper ends.
        probability: [trials], that a trial's results reach every target.
        expected_saving: That of the round, beyond the pending mixes'. None while no mix qualifies.
        has_open_mixes: Whether a mix that awaits its results may still save.
    """

    predicted: Floats
    mean: Floats
    lower: Floats
    upper: Floats
    probability: Floats
    expected_saving: float | None
    has_open_mixes: bool


@dataclass(frozen=True)
class TrialForecaster:
    """Connects a problem to the joint posterior of its model.

    Attributes:
        problem: The problem.
        posterior: The joint posterior at the targets' ages.
        thresholds: [targets], on the model's transformed scale and before the correction for air.
        best_objective: The carbon or the cost from which savings are measured.
    """

    problem: TrialProblem
    posterior: JointPosterior
    thresholds: Tensor
    best_objective: float

    @classmethod
    def fit(cls, problem: TrialProblem, model: StrengthModel, pool: Floats) -> Self:
        """Fit the posterior for mixes like those of `pool` [mixes, inputs]."""
        targets = problem.target_strengths / problem.region.space.air.strength_factor
        tests = model.domain.replicate_inputs.double().numpy()
        results = model.domain.replicate_mean_targets.double().numpy()
        if len(tests) > _MAX_TEST_COUNT:
            gaps = np.abs(model.predict_values(problem.set_age(tests)) - targets[0])
            indices = gaps.argsort(kind="stable")[:_MAX_TEST_COUNT]
            tests, results = tests[indices], results[indices]
        ages = np.array([target.age.input_value or 0.0 for target in problem.targets])
        posterior = JointPosterior.fit(
            replace(model, dtype=torch.float32), tests, results, ages, pool
        )
        if problem.candidates is None:
            posterior = replace(posterior, selection_bias=_SEARCH_SELECTION_BIAS)
        if (best_objective := problem.best_objective) is None:
            highest = np.abs(problem.region.compute_objective(pool)).max()
            best_objective = _INFEASIBLE_OBJECTIVE_FACTOR * float(highest)
        thresholds = torch.from_numpy(model.target_scale(targets))
        return cls(problem, posterior, thresholds, best_objective or 1e-9)

    def create_trials(self, mixes: Floats) -> Trials:
        """Evaluate the posterior and the objective of `mixes` [..., inputs]."""
        objective = self.problem.region.compute_objective(mixes.reshape(-1, mixes.shape[-1]))
        return Trials(
            self.posterior.predict(mixes), torch.from_numpy(objective).view(mixes.shape[:-1])
        )

    def create_acquisition(self, count: int, seed: int, is_smoothed: bool = True) -> ExpectedSaving:
        """Create the expected saving of up to `count` trials, beyond that of the open mixes."""
        acquisition = ExpectedSaving.create(
            self.posterior,
            self.thresholds,
            self.best_objective,
            count + _MAX_OPEN_MIX_COUNT,
            seed,
            _SEARCH_SAMPLE_COUNT if is_smoothed else _REPORT_SAMPLE_COUNT,
            is_smoothed,
        )
        if (trials := self._create_open_trials()) is None:
            return acquisition
        values = acquisition.evaluate(trials.select(torch.arange(len(trials.objective))[:, None]))
        return acquisition.commit(
            trials.select(values.argsort(descending=True)[:_MAX_OPEN_MIX_COUNT])
        )

    def forecast_round(self, mixes: Floats, seed: int) -> TrialForecast:
        """Forecast `mixes` [trials, inputs], with other samples than the search used."""
        model, region = replace(self.posterior.model, dtype=torch.float64), self.problem.region
        singles = replace(self.posterior, model=model).predict(mixes[:, None])
        covariance, mean = self.posterior.compute_covariance(singles), singles.mean[:, 0]
        errors = draw_errors(_REPORT_SAMPLE_COUNT, len(self.thresholds), seed + 1)
        samples = mean[..., None] + torch.linalg.cholesky(covariance) @ errors.T
        probability = (samples >= self.thresholds[:, None]).all(1).double().mean(1).numpy()
        quantile = stats.t.ppf((1 + region.level) / 2, DEGREES_OF_FREEDOM)
        half_width = quantile * covariance.diagonal(dim1=1, dim2=2).sqrt()
        predicted = region.space.air.strength_factor * np.column_stack(
            [
                model.predict_values(self.problem.set_age(mixes, index))
                for index in range(len(self.thresholds))
            ]
        )
        median, lower, upper = (
            region.space.air.strength_factor * model.target_scale.inverse_transform(values.numpy())
            for values in (mean, mean - half_width, mean + half_width)
        )
        acquisition = self.create_acquisition(len(mixes), seed + 1, is_smoothed=False)
        saving, has_open_mixes = None, len(acquisition.committed_factor) > 0
        if self.problem.best_mix is not None:
            saving = float(acquisition.evaluate(self.create_trials(mixes[None])))
        return TrialForecast(predicted, median, lower, upper, probability, saving, has_open_mixes)

    def _create_open_trials(self) -> Trials | None:
        """Return the mixes that may still save: pending, or untested at some target's age."""
        problem, region = self.problem, self.problem.region
        is_open = problem.may_qualify & ~problem.qualifies
        pending = problem.pending_mixes[problem.is_admissible(problem.pending_mixes)]
        mixes = np.vstack((pending, problem.tested_mixes[is_open]))
        has_passed = np.zeros((len(mixes), len(problem.targets)), bool)
        has_passed[len(pending) :] = ~np.isnan(problem.measured_strengths[is_open])
        indices = np.flatnonzero(region.compute_objective(mixes) < self.best_objective)
        if not len(indices := indices[:_MAX_SCREENED_MIX_COUNT]):
            return None
        trials = self.create_trials(mixes[indices])
        trials.posterior.mean[torch.from_numpy(has_passed[indices])] = _PASSED_MEAN
        return trials
