"""A forest followed by its quantile map, as stock scikit-learn objects.

The map is a sum of ramps, one between each two knots. An isotonic `CalibratedClassifierCV` holds
the same lines, but skl2onnx converts it to the nearest knot's value, which leaves few scores.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler

from tabtta.calibration.maps import QuantileMap
from tabtta.export.sklearn.features import matrix_product


def followed_by(forest: Any, quantiles: QuantileMap) -> StackingClassifier:
    """A classifier whose probabilities are the map of the forest's."""
    rows = np.zeros((len(forest.classes_), forest.n_features_in_))
    if hasattr(forest, "feature_names_in_"):
        rows = pd.DataFrame(rows, columns=forest.feature_names_in_)
    with config_context(transform_output="default"):
        stack = StackingClassifier(
            [("forest", forest)], DummyClassifier(), cv="prefit", stack_method="predict_proba"
        ).fit(rows, forest.classes_)
        stack.final_estimator = stack.final_estimator_ = _ramps(quantiles, len(rows))
    return stack


def _ramps(quantiles: QuantileMap, n_classes: int) -> Pipeline:
    """Under the modified Huber loss a probability is ``(score + 1) / 2``, over their sum."""
    starts = np.concatenate([knots[:-1] for knots in quantiles.inputs])
    spans = np.concatenate([np.diff(knots) for knots in quantiles.inputs])
    rises = np.concatenate([np.diff(knots) for knots in quantiles.outputs])
    column = np.repeat(range(quantiles.width), [len(knots) - 1 for knots in quantiles.inputs])
    owner = column[:, None] == np.arange(quantiles.width)

    ramps = MinMaxScaler(clip=True).fit([starts, starts + spans])
    ramps.scale_, ramps.min_ = 1 / spans, -starts / spans  # fitting takes a tiny span for none
    total = SGDClassifier(loss="modified_huber", random_state=0)
    total.partial_fit(np.zeros((1, len(starts))), [0], classes=range(n_classes))
    total.coef_ = 2 * rises * owner.T
    total.intercept_ = np.array([2 * knots[0] - 1 for knots in quantiles.outputs], np.float64)
    repeat = matrix_product(sparse.csr_array(owner.astype(np.float64)))
    return Pipeline([("repeat", repeat), ("ramps", ramps), ("total", total)])
