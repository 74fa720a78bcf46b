"""A meta-estimator's rule for combining its members, applied to outputs that are at hand.

Its own code does the combining, in a shallow copy whose members are stand-ins.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from tabtta._utils.typing import Array
from tabtta.models.outputs import Outputs, Response, own_raw
from tabtta.models.structure import reads_its_input, with_inner_models
from tabtta.preprocessing.pipelines import private_copy, transform


@dataclass(frozen=True)
class Rule:
    """From the members' raw outputs to the meta-estimator's."""

    steps: list[Any]
    final: Any
    outputs: Outputs
    models: list[Any]
    layouts: list[Outputs]

    def __call__(self, raws: Sequence[Array], X: Any) -> Array:
        if self._curves is not None:
            return self._calibrated(raws, self._curves)
        stand_ins = [StandIn(*each) for each in zip(self.models, self.layouts, raws, strict=True)]
        if reads_its_input(self.final):
            rows = private_copy(transform(self.steps, X))
        else:
            rows = np.zeros((len(raws[0]), 1))
        return own_raw(with_inner_models(self.final, stand_ins), self.outputs, rows)

    @cached_property
    def _curves(self) -> list[tuple[Response, Any]] | None:
        """For a two-class calibrator, what each member is asked for, and the curve that maps it.

        Its own code spends longer on checks than the members' engines take for a few rows.
        """
        pairs = getattr(self.final, "calibrated_classifiers_", None)
        if not pairs or self.outputs.parts != (("probability", 1),):
            return None
        curves = [pair.calibrators[0] for pair in pairs]
        if not all(hasattr(curve, "a_") or hasattr(curve, "X_thresholds_") for curve in curves):
            return None
        scored = (hasattr(model, "decision_function") for model in self.models)
        return [("score" if s else "probability", c) for s, c in zip(scored, curves, strict=True)]

    def _calibrated(self, raws: Sequence[Array], curves: list[tuple[Response, Any]]) -> Array:
        total = np.zeros(len(raws[0]))
        for raw, layout, (response, curve) in zip(raws, self.layouts, curves, strict=True):
            x = layout.respond(raw, response)[:, -1]
            if hasattr(curve, "a_"):
                total += expit(-(curve.a_ * x + curve.b_))
            else:
                knots = curve.X_thresholds_
                total += np.interp(x.astype(knots.dtype), knots, curve.y_thresholds_)
        return total[:, None] / len(raws)


class StandIn:
    """Has a member's attributes and methods, but answers from raw output that is at hand."""

    def __init__(self, model: Any, outputs: Outputs, raw: Array) -> None:
        self._model, self._outputs, self._raw = model, outputs, raw

    def __getattr__(self, name: str) -> Any:
        if name not in ("predict", "predict_proba", "decision_function"):
            return getattr(self._model, name)
        if name != "predict_proba" or self._outputs.main != "probability":
            getattr(self._model, name)  # a meta-estimator picks among the methods that there are

        def method(X: Any) -> Array:
            return self._answer(name)

        method.__name__ = name
        return method

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        return self._model.__sklearn_tags__()

    def _answer(self, method: str) -> Array:
        outputs, raw = self._outputs, self._raw
        if method == "predict_proba":
            return outputs.respond(raw, "probability")
        if method == "predict" and outputs.classes is not None:
            chosen = outputs.decide(outputs.respond(raw, outputs.decided_by))
            return np.asarray(np.array(outputs.classes)[chosen])
        values = outputs.respond(raw, "value" if method == "predict" else "score")
        return values[:, 0] if values.shape[1] == 1 and outputs.flat else values
