"""Representative input values that disclose no training composition."""

import numpy as np
import torch

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.units import get_base_factor
from concrete_torch.models.ensemble.state import ModelState
from concrete_torch.models.uncertainty.domain import find_nearest_neighbours

# A mix within this relative tolerance of a training composition, in every content, discloses it.
_DISCLOSURE_TOLERANCE = 0.01
# Each candidate example is the mean of this many neighbouring compositions, or of all of them.
_NEIGHBOUR_COUNTS = (12, 5, 3)
_MAX_NEIGHBOURHOOD_COUNT = 200
# Candidates within this fraction of the domain's distance threshold are equally acceptable.
_INTERIOR_FRACTION = 0.6


def build_example(model: ModelState) -> Floats:
    """Build an example mix: a rounded mean of several compositions, inside the domain if possible.

    Args:
        model: The fitted model.

    Returns:
        [inputs], in the model's order and units.
    """
    domain, schema, points = model.domain, model.schema, model.domain.whitened_compositions
    input_min, input_max = domain.input_min.numpy(), domain.input_max.numpy()
    compositions = domain.composition_inputs.numpy()
    central_indices = (points - points.mean(0)).norm(dim=1).argsort()[:_MAX_NEIGHBOURHOOD_COUNT]
    _, neighbours = find_nearest_neighbours(points[central_indices], points, max(_NEIGHBOUR_COUNTS))
    local_means = [compositions[neighbours.numpy()[:, :k]].mean(1) for k in _NEIGHBOUR_COUNTS]
    means = np.vstack([compositions.mean(0), *local_means])
    candidates = np.vectorize(lambda mean: float(f"{mean:.3g}"))(means).clip(input_min, input_max)
    for index, column in enumerate(schema.inputs):
        if column.categories or index not in schema.composition_indices:
            candidates[:, index] = _compute_medians(model)[index]
    if (age_index := schema.age_index) is not None:
        default_age = DEFAULT_AGE_DAYS / get_base_factor(schema.inputs[age_index].unit)
        if input_min[age_index] <= default_age <= input_max[age_index]:
            candidates[:, age_index] = default_age
    features = torch.from_numpy(model.encoder(candidates))
    distances = domain.compute_neighbour_distance(features).numpy()
    # Non-disclosing candidates come first: the first interior one, or else the nearest to the data.
    distances = distances.clip(min=_INTERIOR_FRACTION * domain.distance_threshold)
    order = np.lexsort((distances, _find_disclosing_mixes(model, candidates)))
    return np.array(candidates[order[0]])


def get_public_fill(model: ModelState) -> Floats:
    """Get the values that an export or a printed formula imputes for missing inputs.

    They are the model's fill values, unless the medians equal a training composition, as when one
    mix has the majority of the rows. The contents of `build_example` then replace them.

    Args:
        model: The fitted model.

    Returns:
        [inputs], in the model's order and units.
    """
    fill_values, is_imputed = np.array(model.encoder.fill_values), model.median_imputation_mask
    medians = np.where(is_imputed, fill_values, _compute_medians(model))
    if not _find_disclosing_mixes(model, medians[None])[0]:
        return fill_values
    return np.where(is_imputed & _find_varying_contents(model), build_example(model), fill_values)


def _compute_medians(model: ModelState) -> Floats:
    return model.domain.training_inputs.quantile(0.5, 0, interpolation="nearest").numpy()


def _find_varying_contents(model: ModelState) -> Mask:
    """[inputs]: the numeric inputs of the composition that vary in training."""
    schema, varies = model.schema, (model.domain.input_min < model.domain.input_max).numpy()
    is_content = [
        index in schema.composition_indices and not column.categories
        for index, column in enumerate(schema.inputs)
    ]
    return np.asarray(varies & is_content)


def _find_disclosing_mixes(model: ModelState, mixes: Floats) -> Mask:
    """[rows]: close to a composition in every content, or equal in over half its nonzero ones."""
    is_content = _find_varying_contents(model)
    compositions = np.unique(model.domain.training_inputs.numpy()[:, is_content], axis=0)
    is_present = compositions != 0

    def is_disclosing(mix: Floats) -> bool:
        is_close = np.isclose(mix, compositions, rtol=_DISCLOSURE_TOLERANCE).all(1)
        equal_count = ((mix == compositions) & is_present).sum(1)
        return bool((is_close | (2 * equal_count > is_present.sum(1))).any())

    return np.array([is_disclosing(mix) for mix in mixes[:, is_content]])
