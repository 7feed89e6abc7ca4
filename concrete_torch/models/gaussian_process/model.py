"""The posterior mean of the ensemble's Gaussian process.

`kernels/covariance.py` defines the covariance function. Its radial terms model the smooth and the
rough variation. Its product terms model a laboratory's series of mixes, in which some contents are
constant: equal contents are more strongly correlated than similar ones. The product terms warp
each input halfway to its rank, which makes a skewed or sparse input more uniform.
"""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from concrete_torch.kernels.covariance import CovarianceFunction


def compute_radial_weights(length_scales: Tensor) -> Tensor:
    """Convert `length_scales` [2, inputs] to the weights of the squared differences.

    The Matérn 3/2 term has the weights 3 / length², and the exponential term 1 / length².
    """
    weights = length_scales**-2
    weights[0] *= 3
    return weights


@dataclass(frozen=True)
class GaussianProcess:
    """The posterior mean f(x) = sum over i of coefficients[i] * k(x, points[i]).

    Attributes:
        feature_indices: [inputs], the model's features that are inputs of k.
        points: [training rows, inputs].
        coefficients: [training rows].
        quantiles: [inputs, quantiles], which define the rank warping.
        length_scales: [2, inputs], of the Matérn 3/2 term and of the exponential term.
        rates: [2, product terms, inputs], the decay rates for absolute differences and for
            mismatches.
        variances: [terms], the variance of each term of k.
    """

    feature_indices: Tensor
    points: Tensor
    coefficients: Tensor
    quantiles: Tensor
    length_scales: Tensor
    rates: Tensor
    variances: Tensor

    def predict(self, X: Tensor) -> Tensor:
        """Evaluate the posterior mean.

        Args:
            X: [rows, features].

        Returns:
            [1, rows], on the scale of the fitted target.
        """
        return self.covariance.evaluate(X[:, self.feature_indices], self.coefficients)[None]

    @cached_property
    def covariance(self) -> CovarianceFunction:
        """The covariance function k between queries and `points`."""
        weights = compute_radial_weights(self.length_scales)
        return CovarianceFunction.build(
            self.points, self.quantiles, weights, self.rates, self.variances
        )
