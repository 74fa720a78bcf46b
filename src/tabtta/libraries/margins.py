"""Former names, until their callers use `library_of`."""

from typing import Any

from tabtta.libraries import library_of


def margin_function(estimator: Any) -> Any:
    return library_of(estimator).margin_function()


def booster_predict(booster: Any, X: Any) -> Any:
    return library_of(booster).predict(X)


def booster_task(booster: Any) -> int:
    return library_of(booster).n_classes()
