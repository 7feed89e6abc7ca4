import numpy as np
from labs import make_lab_table

from concrete_torch.estimators.strength import ProcessRegressor


def test_gross_outlier_is_stored_but_its_size_does_not_affect_predictions(read_table):
    dataset, predictions = read_table(make_lab_table()), []
    for factor in (0.1, 10):
        y = dataset.strength.copy()
        y[10] *= factor
        model = ProcessRegressor().fit(dataset.inputs, y, schema=dataset.schema).model_
        assert model.domain.training_targets[10] == y[10]
        predictions.append(model.predict(dataset.inputs))
    np.testing.assert_allclose(*predictions, rtol=0.02)
