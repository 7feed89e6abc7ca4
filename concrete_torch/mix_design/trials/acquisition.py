"""The expected saving of a batch of trials, by Monte Carlo on the joint posterior.

    saving(batch) = E[max over trials j of 1{trial j reaches every target} * (best - objective_j)⁺]

This is constrained batch expected improvement with a known objective. Mixes whose results are still
to come are part of the maximum, so a batch gains only what they would not.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from concrete_torch.mix_design.trials.posterior import JointPosterior, MixPosterior, draw_errors

# The search smooths both factors with functions whose tails decay slowly, so that batches which
# cannot succeed or cannot save are still ranked. The widths are relative to the standard deviation
# of a result, and to `best`.
_SUCCESS_SMOOTHING, _SAVING_SMOOTHING = 0.05, 0.002
# The weight of the trials' individual savings, which ranks the trials that never give the maximum.
_TIE_BREAK = 1e-3
_MAX_CHUNK_ELEMENTS = 2**19


class Trials(NamedTuple):
    """Batches of trials. Each field starts with [batches, trials].

    Attributes:
        posterior: The distribution of their results.
        objective: The carbon or the cost of each.
    """

    posterior: MixPosterior
    objective: Tensor

    def select(self, indices: Tensor | slice) -> "Trials":
        """Index the first axis of every field."""
        return Trials(self.posterior.select(indices), self.objective[indices])


@dataclass(frozen=True)
class ExpectedSaving:
    """The acquisition function, conditional on samples of the results of the committed mixes.

    Attributes:
        posterior: The joint posterior.
        thresholds: [ages], the targets on the model's transformed scale.
        best_objective: The carbon or the cost that a trial must undercut.
        errors: [samples, results], uncorrelated standard errors: those of the committed results,
            and then those of a batch.
        committed: The mixes whose results are already sampled, [mixes].
        committed_factor: The Cholesky factor of the covariance of their results.
        committed_savings: [samples], the saving that they achieve.
        is_smoothed: Whether to smooth the saving for a search.
    """

    posterior: JointPosterior
    thresholds: Tensor
    best_objective: float
    errors: Tensor
    committed: MixPosterior
    committed_factor: Tensor
    committed_savings: Tensor
    is_smoothed: bool

    @classmethod
    def create(
        cls,
        posterior: JointPosterior,
        thresholds: Tensor,
        best_objective: float,
        max_mix_count: int,
        seed: int,
        sample_count: int,
        is_smoothed: bool,
    ) -> Self:
        """Create the function with no committed mix, for up to `max_mix_count` mixes in all."""
        errors = draw_errors(sample_count, max_mix_count * len(thresholds), seed)
        no_mixes, no_savings = posterior.create_empty(), errors.new_zeros(sample_count)
        factor = errors.new_zeros(0, 0)
        return cls(
            posterior, thresholds, best_objective, errors, no_mixes, factor, no_savings, is_smoothed
        )

    def commit(self, trials: Trials) -> Self:
        """Sample the results of `trials` [mixes], and return the function for further trials."""
        if not len(trials.objective):
            return self
        batch = trials.select(torch.arange(len(trials.objective))[None])
        savings = self._sample_savings(batch)[0].amax(0).maximum(self.committed_savings)
        committed = self.committed.concatenate(trials.posterior)
        factor = torch.linalg.cholesky(self.posterior.compute_covariance(committed))
        return replace(
            self, committed=committed, committed_factor=factor, committed_savings=savings
        )

    def evaluate(self, batches: Trials) -> Tensor:
        """Return [batches], the expected saving beyond that of the committed mixes."""
        batch_count, trial_count = batches.objective.shape
        size = trial_count * len(self.thresholds) * len(self.errors)
        values = []
        for indices in torch.arange(batch_count).split(max(1, _MAX_CHUNK_ELEMENTS // size)):
            savings = self._sample_savings(batches.select(indices))
            gains = (savings.amax(1) - self.committed_savings).clamp_(min=0)
            values.append(gains.add_(savings.sum(1), alpha=_TIE_BREAK * self.is_smoothed).mean(1))
        return torch.cat(values)

    def _sample_savings(self, batches: Trials) -> Tensor:
        """Return [batches, trials, samples], the saving of each trial in each sample."""
        mixes, committed_count = batches.posterior, len(self.committed_factor)
        covariance = self.posterior.compute_covariance(mixes)
        cross_covariance = self.posterior.compute_covariance(mixes, self.committed)
        loadings = torch.linalg.solve_triangular(
            self.committed_factor.T, cross_covariance.flatten(0, 1), upper=True, left=False
        ).view(*covariance.shape[:2], committed_count)
        factor = torch.linalg.cholesky(covariance - loadings @ loadings.mT)
        weights = torch.cat((loadings, factor), 2)
        stds = covariance.diagonal(dim1=1, dim2=2).sqrt()
        offsets = (mixes.mean - self.thresholds).flatten(1) / stds
        scores = (weights / stds[..., None]) @ self.errors[:, : weights.shape[2]].T
        margins = scores.add_(offsets[..., None]).unflatten(1, mixes.mean.shape[1:]).amin(2)
        savings = self.best_objective - batches.objective[..., None]
        if not self.is_smoothed:
            return (margins >= 0) * savings.clamp(min=0)
        width = _SAVING_SMOOTHING * abs(self.best_objective)
        savings = (savings + (savings.square() + width**2).sqrt()) / 2
        norms = margins.square().add_(_SUCCESS_SMOOTHING**2).sqrt_()
        return margins.div_(norms).add_(1).mul_(savings / 2)
