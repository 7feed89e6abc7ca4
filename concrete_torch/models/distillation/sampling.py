"""Synthetic mixes, on which the exports' student networks are trained."""

import math

import numpy as np

from concrete_torch.arrays import Floats, Mask
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.uncertainty.domain import find_nearest_neighbours

# The composition count at which `get_size_factor` is 1.
_REFERENCE_COMPOSITION_COUNT = 300
_NEIGHBOUR_COUNT = 12


def get_size_factor(model: StrengthModel) -> float:
    """Return the multiplier of a student's step count and sample count, from the compositions."""
    relative_count = len(model.domain.whitened_compositions) / _REFERENCE_COMPOSITION_COUNT
    return float(np.clip(math.sqrt(relative_count), 0.4, 2.5))


def sample_synthetic_mixes(model: StrengthModel, count: int, random: np.random.Generator) -> Floats:
    """Sample mixes that resemble new mixes from the same laboratory.

    Each starts from a training composition and a partner, which is usually a near neighbour. It
    then moves along the line through both, or takes some of the partner's contents.

    Args:
        model: A fitted model.
        count: The number of mixes.
        random: The generator.

    Returns:
        [count, inputs], in the schema's order and units.
    """
    domain, schema = model.domain, model.schema
    training_inputs, compositions = (
        domain.training_inputs.numpy(),
        domain.composition_inputs.numpy(),
    )
    points = domain.whitened_compositions
    neighbours = find_nearest_neighbours(points, points, _NEIGHBOUR_COUNT + 1)[1].numpy()
    indices = random.integers(len(neighbours), size=count)
    ranks = (random.random(count) ** 1.5 * neighbours.shape[1]).astype(int)
    start, neighbour = (
        compositions.take(indices, 0),
        compositions.take(neighbours[indices, ranks], 0),
    )
    random_row = training_inputs[random.integers(len(training_inputs), size=count)]
    # `method_draws` selects both the partner and whether to interpolate or to swap contents.
    method_draws, step_draws = random.random((2, count, 1))
    partner = np.where(method_draws > 0.85, random_row, neighbour)
    swapped = np.where(random.random(start.shape) < step_draws / 2, partner, start)
    lower_bound = np.minimum(domain.input_min.numpy(), 0)
    interpolated = np.maximum(start + (2 * step_draws - 0.5) * (partner - start), lower_bound)
    is_numeric = [not column.categories for column in schema.inputs]
    is_interpolated = ((method_draws < 0.5) | (method_draws > 0.92)) & is_numeric
    mixes = np.where(is_interpolated, interpolated, swapped)
    if (age := schema.age_index) is not None:
        mixes[:, age] = random.choice(training_inputs.take(age, 1), count)
        if curve := model.age_curve:
            # A prediction evaluates the networks at every knot, including rarely tested ages.
            mixes[::4, age] = random.choice(curve.knots, len(mixes[::4]))
    return np.asarray(mixes)


def sample_boundary_mixes(model: StrengthModel, count: int, random: np.random.Generator) -> Floats:
    """Sample mixes on both sides of the boundary of the model's domain.

    Each is a training composition or a synthetic one, with some or all inputs perturbed.

    Args:
        model: A fitted model.
        count: The number of mixes.
        random: The generator.

    Returns:
        [count, inputs], in the schema's order and units.
    """
    domain, schema = model.domain, model.schema
    lower, upper = domain.input_min.numpy(), domain.input_max.numpy()
    compositions = domain.composition_inputs.numpy()

    def draw_compositions() -> Floats:
        return compositions.take(random.integers(len(compositions), size=count), 0)

    def draw_mask(probability: float | Floats) -> Mask:
        return np.asarray(random.random((count, 1)) < probability)

    synthetic = sample_synthetic_mixes(model, count, random)
    start = np.where(draw_mask(0.6), draw_compositions(), synthetic)
    magnitude = np.exp(random.uniform(math.log(0.1), math.log(1.5), (count, 1)))
    noise = magnitude * random.normal(size=start.shape)
    # Each perturbation's relative frequency, its probability of changing every input, and its step.
    frequencies, probabilities, steps = zip(
        (5, 0.6, 0.2 * noise * start),  # relative
        (3, 0.6, noise * compositions.std(0) * (draw_mask(0.5) | (start != 0))),  # absolute
        (2, 0.8, magnitude * (draw_compositions() - draw_compositions())),  # along the covariance
        (2, 0.8, random.uniform(-0.3, 1, (count, 1)) * (draw_compositions() - start)),  # on a line
        (3, 0.0, draw_compositions() - start),  # to another composition's values
        (2, 0.1, random.uniform(lower, upper, start.shape) - start),  # to any values in range
        strict=True,
    )
    kinds = random.choice(len(steps), (count, 1), p=np.divide(frequencies, sum(frequencies)))
    is_changed = random.random(start.shape) < random.uniform(0.1, 0.6, (count, 1))
    is_changed |= draw_mask(np.take(probabilities, kinds))
    margin = 0.3 * (upper - lower) * draw_mask(0.1)
    lower_bound = np.maximum(lower - margin, np.minimum(lower, 0))
    mixes = np.clip(start + np.choose(kinds, steps) * is_changed, lower_bound, upper + margin)
    categories = np.where(draw_mask(0.2) & is_changed, draw_compositions(), start)
    mixes = np.where([bool(column.categories) for column in schema.inputs], categories, mixes)
    if schema.age_index is not None:
        mixes[:, schema.age_index] = synthetic[:, schema.age_index]
    return np.where(draw_mask(0.1), synthetic, mixes)
