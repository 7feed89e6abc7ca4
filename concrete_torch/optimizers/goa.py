"""Grasshopper optimisation algorithm (Saremi et al. 2017), in its full-vector form."""

from dataclasses import dataclass

import torch
from torch import Tensor

from concrete_torch.kernels.elementwise import fuse_elementwise
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers.base import EPSILON, Algorithm, Draws, SearchSpace, Swarm
from concrete_torch.optimizers.hyperparameters import define_hyperparameter
from concrete_torch.runtime.devices import get_device_profile
from concrete_torch.runtime.parallel import run_tasks


def compute_social_force(distance: Tensor, attraction: Tensor, decay_rate: Tensor) -> Tensor:
    """s(r), where `decay_rate` is -1 / attraction_length."""
    return attraction * (distance * decay_rate).exp() - (-distance).exp()


class GrasshopperOptimization(Algorithm):
    @dataclass(frozen=True)
    class Params(Algorithm.Params):
        # The coefficient c falls linearly from comfort_max to comfort_min.
        comfort_max: float = define_hyperparameter(1.0, 0)
        comfort_min: float = define_hyperparameter(1e-5, 0)
        # The social force is s(r) = attraction * exp(-r / attraction_length) - exp(-r).
        attraction: float = define_hyperparameter(0.5, 0)
        attraction_length: float = define_hyperparameter(1.5, 0.05)

    params: Params

    def __init__(self, space: SearchSpace) -> None:
        super().__init__(space)
        self.force = self._create_scalars(
            self.params.attraction, -1 / self.params.attraction_length
        )

    def draw(self, random: RandomSource, generations: range) -> Draws:
        elapsed = (self.schedule(generations) + 1) / self.space.iterations
        coefficient = self.params.comfort_max * (1 - elapsed) + self.params.comfort_min * elapsed
        return (coefficient**2 / 2 * self.width,)

    def propose(self, swarm: Swarm, draws: Draws) -> Tensor:
        # Distances come from inner products, which keep their precision only near the origin.
        offsets = swarm.positions - swarm.positions.mean(1, keepdim=True)
        (runs, population, _), device = self.shape, offsets.device
        norms = offsets.square().sum(2, keepdim=True)
        chunk_size = max(1, get_device_profile(device).max_cached_elements // (runs * population))

        def sum_forces(start: int) -> Tensor:
            """The sum over k of s(r_ik) (x_k - x_i) / d_ik, with no [agents, agents, D] tensor."""
            agents, agent_norms = (t[:, start : start + chunk_size] for t in (offsets, norms))
            products, tolerance = torch.bmm(agents, offsets.mT), 8 * torch.finfo(agents.dtype).eps
            weights = _compute_pair_weights(
                products, agent_norms, norms.mT, *self.force, tolerance=tolerance
            )
            forces = torch.bmm(weights, offsets)
            return forces.addcmul_(weights.sum(2, keepdim=True), agents, value=-1)

        if chunk_size >= population:
            return torch.addcmul(swarm.best_position, sum_forces(0), draws[0])
        starts = range(0, population, chunk_size)
        forces = torch.cat(run_tasks(lambda start, _: sum_forces(start), starts, device), 1)
        return torch.addcmul(swarm.best_position, forces, draws[0])


@fuse_elementwise
def _compute_pair_weights(
    product: Tensor,
    first_norm: Tensor,
    second_norm: Tensor,
    attraction: Tensor,
    decay_rate: Tensor,
    *,
    tolerance: float,
) -> Tensor:
    """s(r) / d from two points' inner product and squared norms, where r = 2 + d mod 2."""
    norm_sum = first_norm + second_norm
    squared_distance = norm_sum - 2 * product
    distance = squared_distance.abs().sqrt()
    force = compute_social_force((distance * 0.5).frac() * 2 + 2, attraction, decay_rate)
    weight = force / (distance + EPSILON)
    # A shorter distance is rounding noise: the two are one point, and exert no force.
    return weight.where(squared_distance > norm_sum * tolerance, 0.0)
