"""concrete_torch, through its public functions."""

# ruff: noqa: E402
import concrete_torch

concrete_torch.tune_process()  # before torch loads, as in every command

import torch

from concrete_torch import fit_lm, search_weights
from concrete_torch.networks.architecture_search import CandidatePool, search_architecture
from speed.job import FOLDS, Job, Work
from speed.residual_network import create_residual_networks


def prepare_work(job: Job) -> Work:
    X, y = (torch.as_tensor(array, device=job.device) for array in job.load_data())
    search_arguments = (
        X,
        y,
        job.hidden,
        "tanh",
        job.setting,
        job.population,
        job.iterations,
        job.runs,
    )
    modules = create_residual_networks(X.shape[1], job.hidden, job.runs * (job.task == "module"))

    def run_search(seed: int) -> tuple[float, float]:
        result = search_weights(*search_arguments, seed)
        return result.evaluations / job.population, result.rmse.mean().item()

    def record_convergence(seed: int) -> tuple[float, list[list[float]]]:
        curves = []
        search_weights(*search_arguments, seed, callback=lambda s: curves.append(s.best_fitness))
        return len(curves), torch.cat(curves, 1).tolist()

    def run_lm(seed: int) -> tuple[float, float]:
        networks = {"module": modules} if modules else {"architectures": [job.hidden] * job.runs}
        result = fit_lm(X, y, epochs=job.iterations, seed=seed, **networks)
        return result.epochs.sum().item(), result.rmse.mean().item()

    def run_architecture_search(seed: int) -> tuple[float, float]:
        pool = CandidatePool(X, y, torch.arange(len(y)) % FOLDS, seed=seed)
        result = search_architecture(pool, job.setting, job.population, job.iterations, seed)
        return len(result.visited), result.fitness

    def multiply_matrices(seed: int) -> tuple[float, float]:
        square = X.new_ones(job.rows, job.rows)
        for _ in range(job.iterations):
            result = square @ square
        return 2 * job.rows**3 * job.iterations, result[0, 0].item()

    return {
        "swarm": run_search,
        "convergence": record_convergence,
        "lm": run_lm,
        "module": run_lm,
        "architectures": run_architecture_search,
        "product": multiply_matrices,
    }[job.task]
