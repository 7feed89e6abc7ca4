"""EvoX's PSO, on one batched objective in eager torch."""

from collections.abc import Callable
from itertools import pairwise

import torch

from speed.job import Job, Work


def create_objective(job: Job) -> tuple[Callable[[torch.Tensor], torch.Tensor], int]:
    X, y = (torch.as_tensor(array, device=job.device) for array in job.load_data())
    layers, columns = list(pairwise((X.shape[1], *job.hidden, 1))), X.T.contiguous()
    sizes = [(fan_in + 1) * units for fan_in, units in layers]

    def compute_rmse(population: torch.Tensor) -> torch.Tensor:
        activations = columns.expand(len(population), -1, -1)
        for depth, block in enumerate(population.split(sizes, 1)):
            layer = block.unflatten(1, (layers[depth][1], -1))
            activations = torch.baddbmm(layer[..., -1:], layer[..., :-1], activations)
            activations = activations.tanh() if depth < len(job.hidden) else activations
        return (activations[:, 0] - y).square().mean(1).sqrt()

    return compute_rmse, sum(sizes)


def prepare_work(job: Job) -> Work:
    """`setting` is "EvoX eager" or "EvoX compiled"."""
    return _prepare_evox(job, *create_objective(job))


def _prepare_evox(job: Job, compute_rmse: Callable, size: int) -> Work:
    from evox.algorithms import PSO
    from evox.core import Problem, compile
    from evox.workflows import StdWorkflow

    class Fit(Problem):
        def evaluate(self, population: torch.Tensor) -> torch.Tensor:
            return compute_rmse(population)

    bound = torch.ones(size, device=job.device)
    workflow = StdWorkflow(
        PSO(job.population, -bound, bound, device=bound.device), Fit(), device=bound.device
    )
    start = {name: value.clone() for name, value in workflow.state_dict().items()}
    step = compile(workflow.step) if job.setting == "EvoX compiled" else workflow.step

    def run(seed: int) -> tuple[float, float]:
        torch.manual_seed(seed)
        workflow.load_state_dict(start)
        workflow.init_step()
        for _ in range(job.iterations):
            step()
        return job.iterations + 1, workflow.algorithm.global_best_fit.item()

    return run
