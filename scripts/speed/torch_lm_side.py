"""torch-levenberg-marquardt, one network at a time, from the same initial weights as `fit_lm`."""

import copy

import torch
import torch_levenberg_marquardt as tlm

from concrete_torch import fit_lm
from speed.job import Job, Work
from speed.residual_network import create_residual_networks

TIMED_NETWORK_COUNT = 4


def create_trainer(module: torch.nn.Module, solver: str) -> tlm.training.TrainingModule:
    return tlm.training.LevenbergMarquardtModule(module, tlm.loss.MSELoss(), solve_method=solver)


def prepare_work(job: Job) -> Work:
    """`setting` is a float type and a solver, such as "float32 cholesky"."""
    precision, solver = job.setting.split()
    dtype = getattr(torch, precision)
    X, y = (torch.as_tensor(array, dtype=dtype, device=job.device) for array in job.load_data())
    if job.task == "module":
        modules = create_residual_networks(X.shape[1], job.hidden, TIMED_NETWORK_COUNT)
    else:
        modules = fit_lm(X, y, [job.hidden] * TIMED_NETWORK_COUNT, epochs=0).modules

    def train_networks(seed: int) -> tuple[float, float]:
        epochs, errors = 0, []
        for module in modules:
            trainer = create_trainer(copy.deepcopy(module).to(X), solver)
            for _ in range(job.iterations):
                epochs += 1
                if trainer.training_step(X, y[:, None])[2]:
                    break
            errors.append((trainer.model(X)[:, 0] - y).square().mean().sqrt().item())
        return epochs, sum(errors) / len(errors)

    return train_networks
