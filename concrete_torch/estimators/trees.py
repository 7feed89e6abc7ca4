"""scikit-learn's gradient boosting and extra trees, as untuned baselines."""

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor

from concrete_torch.arrays import Floats
from concrete_torch.errors import require_choice
from concrete_torch.estimators.base import ScaledRegressor, fit_on_all_cores
from concrete_torch.models.fitting.training_set import TrainingSet
from concrete_torch.runtime.seeds import derive_seed

KINDS = ("gradient_boosting", "extra_trees")
# Above this, each extra tree is fitted to a bootstrap sample. 100 fully grown trees on 200,000 rows
# would need 3 GB and several minutes.
_MAX_ROWS_PER_TREE = 20_000


class TreeEnsembleRegressor(ScaledRegressor):
    """A tree ensemble with scikit-learn's defaults, adapted only to very small or large tables.

    Args:
        kind: "gradient_boosting" or "extra_trees".
        random_state: The seed, or None for a random one.

    Attributes:
        ensemble_: The fitted scikit-learn estimator.
    """

    def __init__(self, kind: str = "gradient_boosting", random_state: int | None = 0) -> None:
        self.kind = kind
        self.random_state = random_state

    def _fit_scaled(self, X: Floats, y: Floats, training: TrainingSet) -> None:
        require_choice("kind", self.kind, KINDS)
        seed = derive_seed(training.seed, self.kind)
        if self.kind == "extra_trees":
            # scikit-learn would also convert X, but would leave the float64 array allocated.
            X = X.astype(np.float32)
            trees = ExtraTreesRegressor(random_state=seed)
            if len(y) > _MAX_ROWS_PER_TREE:
                trees.set_params(bootstrap=True, max_samples=_MAX_ROWS_PER_TREE)
            self.ensemble_ = fit_on_all_cores(trees, X, y)
        else:
            # The default, min_samples_leaf=20, would allow almost no splits on a small table.
            min_leaf_size = min(20, max(2, len(y) // 50))
            boosting = HistGradientBoostingRegressor(
                min_samples_leaf=min_leaf_size, early_stopping=False, random_state=seed
            )
            self.ensemble_ = boosting.fit(X, y)

    def _predict_scaled(self, X: Floats) -> Floats:
        predictions: Floats = self.ensemble_.predict(X)
        return predictions
