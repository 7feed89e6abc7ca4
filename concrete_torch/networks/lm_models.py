"""The interface between LM and a batch of models: sums of squared errors (SSE), and Jacobians.

`weights` is [networks, size], and `indices` gives each network's index in the caller's list.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from concrete_torch.kernels.activations import Activation
from concrete_torch.kernels.dense_jacobian import DenseJacobian
from concrete_torch.kernels.layout import Layout
from concrete_torch.kernels.networks import RowBatch, sum_squared_errors
from concrete_torch.kernels.normal_equations import Jacobian, compute_jacobian
from concrete_torch.networks.module_stack import ModuleStack


@dataclass(frozen=True)
class PerceptronModel:
    """Multilayer perceptrons, padded to one layout, which run on the kernels."""

    layout: Layout
    activation: Activation
    is_capturable = True

    def compute_sse(
        self, weights: Tensor, indices: Tensor, rows: RowBatch, active_mask: Tensor
    ) -> Tensor:
        """Compute each network's weighted SSE, which is unspecified where it is not active."""
        return sum_squared_errors(
            weights, rows, self.layout, self.activation, active_mask=active_mask
        )

    def compute_jacobian(
        self, weights: Tensor, indices: Tensor, rows: RowBatch, weight_mask: Tensor
    ) -> Jacobian:
        return compute_jacobian(weights, weight_mask, rows, self.layout, self.activation)


@dataclass(frozen=True)
class ModuleModel:
    """Arbitrary `torch.nn.Module`s, which `torch.func` differentiates."""

    stack: ModuleStack
    # A user's module may have side effects, or read a tensor from the host.
    is_capturable = False

    def compute_sse(
        self, weights: Tensor, indices: Tensor, rows: RowBatch, active_mask: Tensor
    ) -> Tensor:
        """Compute each module's weighted SSE, which is unspecified where it is not active."""
        active, used = active_mask.nonzero()[:, 0], slice(rows.row_count)
        sse = torch.zeros_like(weights[:, 0])
        if len(active):
            rows = rows.select(active)
            X = rows.inputs[..., used].mT
            outputs = self.stack.compute_outputs(weights[active], indices[active], X)
            sse[active] = ((outputs - rows.targets[:, used]) * rows.scale[:, used]).square_().sum(1)
        return sse

    def compute_jacobian(
        self, weights: Tensor, indices: Tensor, rows: RowBatch, weight_mask: Tensor
    ) -> DenseJacobian:
        used = slice(rows.row_count)
        gradients, outputs = self.stack.compute_gradients(
            weights, indices, rows.inputs[..., used].mT
        )
        scale = rows.scale[:, used]
        return DenseJacobian(
            gradients.mul_(scale[..., None]), (outputs - rows.targets[:, used]) * scale
        )


type LMModel = PerceptronModel | ModuleModel
