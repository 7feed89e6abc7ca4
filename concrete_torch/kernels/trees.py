"""Finding each row's leaf in each tree of a forest."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from concrete_torch.kernels.simd.launch import launch_kernel, supports_simd
from concrete_torch.kernels.simd.trees import BLOCK_ROWS, INTERLEAVED_ROWS, emit_tree_traversal
from concrete_torch.runtime.devices import get_device_profile

# The cost of one row in one tree, in multiply-adds.
_TRAVERSAL_COST = 500
_STEPS_BETWEEN_CHECKS = 4


class TreeTable:
    """The nodes of a forest, validated so that every traversal ends and stays within the table.

    Args:
        roots: [trees], each tree's first node.
        children: [nodes, 2]: the next node at or below the threshold, and above it; -1 at a leaf.
        features: [nodes], the column of X that a node tests.
        values: [nodes], a node's threshold or a leaf's prediction.
    """

    def __init__(self, roots: Tensor, children: Tensor, features: Tensor, values: Tensor) -> None:
        node_count = len(values)
        node_indices = torch.arange(node_count, dtype=torch.int32, device=values.device)
        # A leaf becomes its own child, and no child precedes its parent.
        self.children = torch.maximum(children.int(), node_indices[:, None])
        self.roots, self.features, self.values = roots.int(), features.int(), values
        min_feature, self.max_feature = map(int, self.features.aminmax())
        min_node, max_node = map(int, torch.cat((self.roots, self.children.flatten())).aminmax())
        shapes = self.children.shape, features.shape, values.shape
        is_valid = shapes == ((node_count, 2), (node_count,), (node_count,))
        if not is_valid or min(min_feature, min_node) < 0 or max_node >= node_count:
            raise ValueError(f"A tree refers to a node or feature outside its {node_count} nodes.")

    def sum_leaf_values(self, X: Tensor) -> Tensor:
        """Sum the trees' predictions.

        Args:
            X: The inputs, [rows, features].

        Returns:
            [rows].

        Raises:
            ValueError: A tree tests a feature that `X` does not have.
        """
        (row_count, feature_count), tree_count = X.shape, len(self.roots)
        if self.max_feature >= feature_count:
            raise ValueError(
                f"A tree tests feature {self.max_feature}, but X has {feature_count} columns."
            )
        if not supports_simd(X, self.values):
            chunk_rows = max(1, get_device_profile(X.device).max_tile_elements // (8 * tree_count))
            return torch.cat(
                [self._sum_leaf_values_reference(chunk) for chunk in X.split(chunk_rows)]
            )
        padded = pad(X, (0, 0, 0, -row_count % INTERLEAVED_ROWS))
        output = X.new_zeros(len(padded))
        tensors = padded, self.roots, self.children, self.features, self.values, output
        launch_kernel(
            emit_tree_traversal,
            (feature_count,),
            (*tensors, tree_count, len(padded)),
            item_count=math.ceil(row_count / BLOCK_ROWS),
            item_cost=tree_count * min(row_count, BLOCK_ROWS) * _TRAVERSAL_COST,
        )
        return output[:row_count]

    def _sum_leaf_values_reference(self, X: Tensor) -> Tensor:
        nodes = self.roots[:, None].expand(-1, len(X))
        while True:
            for _ in range(_STEPS_BETWEEN_CHECKS):
                previous = nodes
                is_above = X.T.gather(0, self.features[nodes].long()) > self.values[nodes]
                nodes = self.children[nodes, is_above.int()]
            if torch.equal(nodes, previous):
                return self.values[nodes].sum(0)
