"""Training sets and problems for the synthetic tables of `labs`."""

import numpy as np
import torch
from labs import STRENGTH, make_lab_table

from concrete_torch.data.inference.resolution import infer_frame_schema
from concrete_torch.data.inference.targets import infer_target
from concrete_torch.models.fitting.cache import FitCache
from concrete_torch.models.fitting.callback import FitCallback
from concrete_torch.models.fitting.problem import TrainingProblem
from concrete_torch.models.fitting.training_set import TrainingSet


def make_training_set(mixes, ages, cubes=1, seed=0):
    inputs = make_lab_table(mixes, ages, cubes, seed)
    targets = inputs.pop(STRENGTH).to_numpy().copy()
    schema = infer_frame_schema(inputs, infer_target(STRENGTH, targets), None, {})[0]
    mix_indices = np.repeat(np.arange(mixes), len(ages) * cubes)
    data = schema.to_values(inputs), targets, mix_indices, mix_indices
    return TrainingSet(*data, schema, 0, FitCallback(), FitCache())


def make_training_problem(mixes, ages):
    return TrainingProblem.from_training_set(make_training_set(mixes, ages), 4, torch.device("cpu"))
