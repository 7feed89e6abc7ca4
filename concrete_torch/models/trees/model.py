"""Regression trees as flat tensors, so that prediction needs neither pickle nor scikit-learn."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from concrete_torch.kernels.trees import TreeTable


@dataclass(frozen=True)
class Forest:
    """The mean of several regression trees, whose nodes are stored in one array.

    Attributes:
        roots: [trees], the index of each tree's root node.
        children: [nodes, 2], the child for a value at or below the threshold and the child for a
            value above it. Both are -1 at a leaf.
        feature_indices: [nodes], the feature on which each node splits.
        values: [nodes], the threshold of a split or the prediction of a leaf.
    """

    roots: Tensor
    children: Tensor
    feature_indices: Tensor
    values: Tensor

    def predict(self, X: Tensor) -> Tensor:
        """Average the trees' predictions.

        Args:
            X: [rows, features].

        Returns:
            [1, rows], on the scale of the fitted target.
        """
        # scikit-learn rounds features to float32, both to fit and to predict.
        return self._table.sum_leaf_values(X.float().to(self.values.dtype))[None] / len(self.roots)

    @cached_property
    def _table(self) -> TreeTable:
        return TreeTable(self.roots, self.children, self.feature_indices, self.values)
