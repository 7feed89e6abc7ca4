"""The peers that use mealpy: MetaPerceptron, and mealpy with torch-levenberg-marquardt."""

import math
from functools import cache

import numpy as np
import torch
from mealpy import SSO, FloatVar

from concrete_torch import fit_lm
from concrete_torch.networks.architecture_search import decode_genomes
from speed.job import FOLDS, Job, Work
from speed.torch_lm_side import create_trainer

_OPTIMIZERS = {"ga": "BaseGA", "ssa": "OriginalSSO", "goa": "OriginalGOA"}


def prepare_work(job: Job) -> Work:
    return (
        _prepare_metaperceptron(job) if job.task == "swarm" else _prepare_architecture_search(job)
    )


def _prepare_metaperceptron(job: Job) -> Work:
    from metaperceptron import MhaMlpRegressor

    X, y = job.load_data()
    # mealpy's GA fails on an odd population.
    population = job.population - job.population % 2 * (job.setting == "ga")

    def run(seed: int) -> tuple[float, float]:
        budget = {"epoch": job.iterations, "pop_size": population}
        model = MhaMlpRegressor(
            job.hidden, "Tanh", None, None, _OPTIMIZERS[job.setting], budget, "RMSE", seed, False
        ).fit(X, y)
        return job.iterations + 1, float(np.sqrt(np.mean((model.predict(X).ravel() - y) ** 2)))

    return run


def _prepare_architecture_search(job: Job) -> Work:
    """Use concrete_torch's folds, initial weights and early stopping, and cache the fitness."""
    X, y = map(torch.as_tensor, job.load_data())
    masks = torch.arange(len(y)) % FOLDS == torch.arange(FOLDS)[:, None]

    def compute_validation_rmse(module: torch.nn.Module, validation_mask: torch.Tensor) -> float:
        trainer, training = (
            create_trainer(module, "cholesky"),
            (X[~validation_mask], y[~validation_mask, None]),
        )
        best, failures = math.inf, 0
        for _ in range(1000):
            with torch.no_grad():
                error = (
                    (trainer.model(X[validation_mask])[:, 0] - y[validation_mask])
                    .square()
                    .mean()
                    .sqrt()
                    .item()
                )
            best, failures = (error, 0) if error < best else (best, failures + 1)
            if failures >= 6 or trainer.training_step(*training)[2]:
                break
        return best

    def run(seed: int) -> tuple[float, float]:
        @cache
        def compute_fitness(hidden: tuple[int, ...]) -> float:
            starts = fit_lm(X, y, [hidden] * FOLDS, 0, seed, validation=masks).modules
            return float(
                np.mean([compute_validation_rmse(starts[k], masks[k]) for k in range(FOLDS)])
            )

        problem = {
            "obj_func": lambda genome: compute_fitness(
                decode_genomes(torch.tensor(genome[None]))[0]
            ),
            "bounds": FloatVar([0.0] * 6, [1.0] * 6),
            "minmax": "min",
            "log_to": None,
        }
        best = SSO.OriginalSSO(job.iterations, job.population).solve(problem, seed=seed)
        return compute_fitness.cache_info().currsize, best.target.fitness

    return run
