"""Epsilon-support vector regression with an RBF kernel, for many (C, gamma) at once.

The dual problem is: minimise b'Kb / 2 - y'b + epsilon * |b|_1, with sum(b) = 0 and |b[i]| <= C.
Sequential minimal optimisation raises one b[i] and lowers one b[j] at each step, choosing the pair
by the second-order rule of libsvm (Fan, Chen and Lin 2005).
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from concrete_torch.kernels.simd.launch import get_lane_count, launch_kernel, supports_simd
from concrete_torch.kernels.simd.svr import MIN_CURVATURE, MIN_EXPONENT, emit_svr

_MAX_STEPS_PER_ROW = 1000
# The typical cost of a fit for each entry of its kernel matrix, in multiply-adds.
_ENTRY_COST = 200


def predict_svr_grid(
    squared_distances: Tensor, y: Tensor, settings: Tensor, epsilon: float, tolerance: float
) -> Tensor:
    """Fit an SVR for each (C, gamma), and predict the test rows.

    Args:
        squared_distances: [training rows, training rows + test rows].
        y: The targets, [training rows].
        settings: C and gamma, [settings, 2].
        epsilon: The half-width of the tube within which errors have no loss.
        tolerance: The violation of the optimality conditions at which a fit stops.

    Returns:
        The predictions, [settings, test rows].

    Raises:
        ValueError: The shapes do not agree.
    """
    row_count, column_count = squared_distances.shape
    if y.shape != (row_count,) or not 0 < row_count <= column_count or settings.shape[1] != 2:
        raise ValueError(f"squared_distances {[row_count, column_count]} does not fit y {y.shape}.")
    max_steps = _MAX_STEPS_PER_ROW * row_count
    if not supports_simd(squared_distances, y, settings):
        options = epsilon, tolerance, max_steps
        pairs = settings.tolist()
        fits = [_predict_reference(squared_distances, y, C, gamma, *options) for C, gamma in pairs]
        return torch.stack(fits)
    distances = pad(squared_distances, (0, -column_count % get_lane_count(y)))
    stride = distances.shape[1]
    output = y.new_empty(len(settings), stride)
    launch_kernel(
        emit_svr,
        (epsilon, tolerance),
        (distances, y, settings, output, row_count, stride, max_steps),
        item_count=len(settings),
        item_cost=row_count * stride * _ENTRY_COST,
        scratch_size=(row_count + 3) * stride,
    )
    return output[:, row_count:column_count]


def _predict_reference(
    squared_distances: Tensor,
    y: Tensor,
    C: float,
    gamma: float,
    epsilon: float,
    tolerance: float,
    max_steps: int,
) -> Tensor:
    kernel = (squared_distances * -gamma).clamp_(min=MIN_EXPONENT).exp_()
    row_count, duals = len(y), torch.zeros_like(y)
    for step_count in range(max_steps + 1):
        gradient = duals @ kernel[:, :row_count] - y
        # The objective's slope in each b[i] just above its value, and just below.
        upper = (gradient + torch.where(duals < 0, -epsilon, epsilon)).where(duals < C, math.inf)
        lower = (gradient + torch.where(duals > 0, epsilon, -epsilon)).where(duals > -C, -math.inf)
        i = upper.argmin()
        if lower.max() - upper[i] < tolerance or step_count == max_steps:
            break
        gaps = (lower - upper[i]).clamp_(min=0)
        curvatures = (2 - 2 * kernel[i, :row_count]).clamp_(min=MIN_CURVATURE)
        j = (gaps.square() / curvatures).argmax()
        upper_limit, lower_limit = 0 if duals[i] < 0 else C, 0 if duals[j] > 0 else -C
        step = min(gaps[j] / curvatures[j], upper_limit - duals[i], duals[j] - lower_limit)
        duals[i] = upper_limit if step == upper_limit - duals[i] else duals[i] + step
        duals[j] = lower_limit if step == duals[j] - lower_limit else duals[j] - step
    is_free = upper == lower
    offset = upper[is_free].mean() if is_free.any() else (upper.min() + lower.max()) / 2
    return duals @ kernel[:, row_count:] - offset
