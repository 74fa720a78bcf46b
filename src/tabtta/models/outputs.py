"""What is averaged for a model, and how each predict method follows from that average."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
from scipy.special import expit, logit, softmax

from tabtta._utils.compat import estimator_type
from tabtta._utils.typing import Array
from tabtta.libraries import library_of
from tabtta.models.structure import split_through
from tabtta.preprocessing.pipelines import private_copy, split, transform

Link = Literal["identity", "exp", "sigmoid", "softmax", "one-vs-rest"]
# A margin is a score with a known link; a score has none. Votes are one-hot predicted labels.
Part = Literal["margin", "probability", "score", "votes", "value"]
Response = Literal["probability", "score", "votes", "value"]


@dataclass(frozen=True)
class Outputs:
    """The layout of a model's raw output: the parts, side by side, that engines average."""

    parts: tuple[tuple[Part, int], ...]  # with each one's number of columns
    classes: tuple[Any, ...] | None  # None for regression
    link: Link = "identity"
    link_scale: float = 1.0
    decided_by: Response = "value"  # what `predict` follows
    cutoff: tuple[int, float] | None = None  # the class that is predicted from this probability on
    flat: bool = True  # a regressor's predictions are one-dimensional
    predicts: bool = True  # a classifier has its own `predict` of labels

    @property
    def main(self) -> Response:
        """The most informative response."""
        first = self.parts[0][0]
        if first == "margin":
            return "value" if self.classes is None else "probability"
        return first

    def respond(self, raw: Array, response: Response) -> Array:
        """One response, as (rows, columns), from averaged raw output."""
        start = 0
        for part, width in self.parts:
            block, start = raw[:, start : start + width], start + width
            if part == "margin" and response in ("probability", "value"):
                block = _apply(
                    self.link, block if self.link_scale == 1 else block * self.link_scale
                )
            elif part != response and (part, response) != ("margin", "score"):
                continue
            if response == "probability" and width == 1:
                block = block if part == "margin" else block.clip(0, 1)
                return np.concatenate((1.0 - block, block), axis=1)
            if part == "probability":  # single precision in an engine leaves sums a little off
                block = block.clip(1e-300, None)
                return np.asarray(block / block.sum(axis=1, keepdims=True))
            return block
        # Only shares of votes were averaged, and they stand in for every response.
        return raw[:, 1:] - 0.5 if response == "score" and raw.shape[1] == 2 else raw

    def decide(self, response: Array, by: Response | None = None) -> Array:
        """The position of each row's class, from the response that decides it."""
        if self.cutoff is not None and (by or self.decided_by) == "probability":
            chosen, level = self.cutoff
            return np.where(response[:, chosen] >= level, chosen, 1 - chosen)
        if response.shape[1] == 1:
            return (response[:, 0] > 0).astype(np.intp)
        return np.asarray(response.argmax(axis=1))


def own_response(model: Any, outputs: Outputs, response: Response, X: Any) -> Array:
    """The model's own answer, in the form that `Outputs.respond` gives."""
    return _one_a_row(_ask(model, outputs, response, private_copy(X)), X)


def _ask(model: Any, outputs: Outputs, response: Response, X: Any) -> Array:
    if response == "score":
        return as_columns(model.decision_function(X))
    if response == "probability":
        found = as_columns(_probability_function(model)(X))
        return np.hstack([1 - found, found]) if found.shape[1] == 1 else found
    predicted = np.asarray(_predict_function(model)(X))
    if response == "value":
        return as_columns(predicted)
    votes = predicted.reshape(-1, 1) == np.array(outputs.classes)
    if not votes.any(axis=1).all():
        stray = predicted.ravel()[~votes.any(axis=1)][0]
        raise ValueError(f"The model predicted {stray!r}, which is not among {outputs.classes}.")
    return np.asarray(votes, dtype=np.float64)


def own_raw(model: Any, outputs: Outputs, X: Any) -> Array:
    """The model's raw output, laid out as `outputs` says. The model may write to `X`."""
    blocks = []
    for part, width in outputs.parts:
        rows = X if part == outputs.parts[-1][0] else private_copy(X)
        block = _margin(model, rows) if part == "margin" else _ask(model, outputs, part, rows)
        assert block is not None
        blocks.append(block[:, -width:])
    return _one_a_row(blocks[0] if len(blocks) == 1 else np.hstack(blocks), X)


def _one_a_row(answer: Array, X: Any) -> Array:
    if len(answer) != X.shape[0]:
        raise ValueError(f"The model gave {len(answer)} predictions for {X.shape[0]} rows.")
    return answer


def gives_probabilities(model: Any) -> bool:
    """Whether a model that is used as a classifier has probabilities."""
    labels_only = hasattr(model, "predict") or hasattr(model, "decision_function")
    return hasattr(model, "predict_proba") or library_of(model).is_bare or not labels_only


def declared_kind(model: Any) -> str | None:
    """ "classifier" or "regressor", if the model says which it is."""
    final = split(model)[1]
    if (library := library_of(final)).is_bare:
        return "classifier" if library.n_classes() else "regressor"
    kind = estimator_type(final)
    return kind if kind in ("classifier", "regressor") else None


def is_classifier(model: Any, X: Any, y: Array | None) -> bool:
    """Whether a fitted model classifies. Plain functions are judged by what they return."""
    if kind := declared_kind(model):
        return kind == "classifier"
    if any(hasattr(model, name) for name in ("predict_proba", "decision_function", "classes_")):
        return True
    answer = np.asarray(_predict_function(model)(private_copy(X)))
    n_labels = len(np.unique(y)) if y is not None and y.ndim == 1 else None
    if hasattr(model, "predict"):
        if answer.dtype.kind not in "iuf":
            return True
        few = y is not None and n_labels is not None and n_labels <= min(20, len(y) / 2)
        return bool(few and y is not None and np.isin(answer, y).all())
    if answer.dtype.kind != "f" or not ((answer >= 0) & (answer <= 1)).all():
        return False
    if answer.ndim == 2 and answer.shape[1] > 1:
        return bool(np.allclose(answer.sum(axis=1), 1, atol=1e-5))
    return n_labels == 2


def read_outputs(model: Any, X: Any, y: Array | None, classify: bool) -> Outputs:
    """Question the model on a few rows. A link counts only if it reproduces the model's output."""
    margin = _margin(model, private_copy(X))
    if not classify:
        value = np.asarray(_predict_function(model)(private_copy(X)))
        if value.dtype.kind not in "biuf":
            raise TypeError("The model predicts labels rather than numbers. Use TTAClassifier.")
        found = _find_link(margin, as_columns(value), ("identity", "exp", "sigmoid"))
        name, scale = found or ("identity", 1.0)
        part: Part = "margin" if found else "value"
        return Outputs(
            ((part, as_columns(value).shape[1]),), None, name, scale, flat=value.ndim == 1
        )

    blank = Outputs((), None)
    answers: dict[Response, Array] = {}
    if gives_probabilities(model):
        answers["probability"] = own_response(model, blank, "probability", X)
    if hasattr(model, "decision_function"):
        answers["score"] = own_response(model, blank, "score", X)
    classes = _classes(model, answers, X, y)

    layout: list[tuple[Part, int]] = []
    link = None
    if (probability := answers.get("probability")) is not None:
        probability = probability[:, 1:] if len(classes) == 2 else probability
        link = _find_link(margin, probability, ("sigmoid", "softmax", "one-vs-rest"))
        layout.append(("margin" if link else "probability", probability.shape[1]))
    if "score" in answers and not link:
        layout.append(("score", answers["score"].shape[1]))

    cutoff, on_score = _cutoff(model, classes)
    if cutoff and on_score and link:
        cutoff = cutoff[0], float(expit(cutoff[1] * link[1]))
    elif cutoff and on_score:
        # Only the model's own labels follow it, and a few rows can agree with 0 by chance.
        answers, cutoff = answers if cutoff[1] == 0 else {}, None
    deciding = Outputs((), classes, cutoff=cutoff)
    agreeing = list(answers)
    if predicts := hasattr(model, "predict") and not library_of(model).is_bare:
        labels = own_response(model, deciding, "votes", X).argmax(axis=1)
        agreeing = [r for r in answers if (deciding.decide(answers[r], r) == labels).all()]
        # With Platt scaling, or a cut-off on the score, agreement on a few rows is a coincidence.
        if "score" in agreeing and not link and deciding.cutoff is None:
            agreeing = ["score"]
    if not agreeing:
        layout.append(("votes", len(classes)))
    name, scale = link or ("identity", 1.0)
    decided_by = agreeing[0] if agreeing else "votes"
    return Outputs(tuple(layout), classes, name, scale, decided_by, deciding.cutoff, True, predicts)


def _classes(
    model: Any, answers: dict[Response, Array], X: Any, y: Array | None
) -> tuple[Any, ...]:
    if hasattr(model, "classes_"):
        return tuple(np.asarray(model.classes_).tolist())
    seen = [] if y is None else np.unique(y).tolist()
    if not answers:
        return tuple(sorted({*seen, *np.unique(model.predict(private_copy(X))).tolist()}))
    n_classes = max(2, next(iter(answers.values())).shape[1])
    return tuple(seen if len(seen) == n_classes else range(n_classes))


def _cutoff(model: Any, classes: tuple[Any, ...]) -> tuple[tuple[int, float] | None, bool]:
    """The cut-off of scikit-learn's threshold classifiers, and whether it is on the score."""
    final = split(model)[1]
    threshold = getattr(final, "best_threshold_", getattr(final, "threshold", None))
    is_known = type(final).__name__.startswith(("FixedThreshold", "TunedThreshold"))
    if not (is_known and isinstance(threshold, Real)):
        return None, False
    on_score = final.response_method == "decision_function" or not hasattr(final, "predict_proba")
    positive = getattr(final, "pos_label", None)
    return (1 if positive is None else classes.index(positive), float(threshold)), on_score


def _find_link(
    margin: Array | None, output: Array, links: tuple[Link, ...]
) -> tuple[Link, float] | None:
    if margin is None or margin.shape != output.shape:
        return None
    scales = [1.0]
    telling = (output > 1e-3) & (output < 1 - 1e-3) & (np.abs(margin) > 1e-2)
    if telling.any():
        scales.append(float(f"{np.median(logit(output[telling]) / margin[telling]):.5g}"))
    for link in links:
        for scale in scales if link == "sigmoid" else [1.0]:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                if np.allclose(_apply(link, margin * scale), output, rtol=1e-5, atol=2e-6):
                    return link, scale
    return None


def _apply(link: Link, margin: Array) -> Array:
    if link == "identity":
        return margin
    if link == "exp":
        return np.exp(margin)
    linked: Array = softmax(margin, axis=1) if link == "softmax" else expit(margin)
    return linked / linked.sum(axis=1, keepdims=True) if link == "one-vs-rest" else linked


def _margin(model: Any, X: Any) -> Array | None:
    steps, final = split_through(model)
    if (function := library_of(final).margin_function()) is not None:
        return as_columns(function(transform(steps, X)))
    linked = hasattr(model, "decision_function") and hasattr(model, "predict_proba")
    return as_columns(model.decision_function(X)) if linked else None


def _predict_function(model: Any) -> Callable[[Any], Any]:
    if (library := library_of(model)).is_bare:
        return library.predict
    if not (hasattr(model, "predict") or callable(model)):
        raise TypeError(
            f"A {type(model).__name__} is not a model: it needs predict, predict_proba or "
            "decision_function, or to be a function of the table."
        )
    function: Callable[[Any], Any] = getattr(model, "predict", model)
    return function


def _probability_function(model: Any) -> Callable[[Any], Any]:
    steps, final = split_through(model)
    if (function := library_of(final).probability_function()) is not None:
        return lambda X: function(transform(steps, X))
    return getattr(model, "predict_proba", None) or _predict_function(model)


def as_columns(answer: Any) -> Array:
    """A model's answer, or a target, as float64 (rows, columns)."""
    if isinstance(answer, list) and np.ndim(answer[0]) > 1:
        raise ValueError("The model classifies several targets at once, which is not supported.")
    array = np.asarray(answer, dtype=np.float64)
    return array.reshape(len(array), -1)
