"""Gather correlated features, which take each other's place from split to split."""

import warnings
from typing import Any

import numpy as np

from jaxsparse._inputs.checks import as_numbers
from jaxsparse._inputs.missing import weighted_median
from jaxsparse._inputs.preparing import as_features
from jaxsparse._inputs.sparse import as_compressed, should_stay_sparse, unnamed


def filled_features(X: Any, names: tuple[str, ...] | None) -> Any:
    """X as the study with these feature names read it: sparse, or with medians in its gaps."""
    X, own = _filled(X)
    if own and names and own != names and not set(own).isdisjoint(names):
        if sorted(own) != sorted(names) or len(set(own)) < len(own):
            differing = sorted(set(own) ^ set(names)) or "some whose names repeat"
            raise ValueError(
                f"X must have the study's features, but they differ in {differing!s:.200}"
            )
        place = {name: j for j, name in enumerate(own)}
        X = X[:, [place[name] for name in names]]
    return X


def _filled(X: Any) -> tuple[Any, tuple[str, ...] | None]:
    sparse, names = unnamed(X)
    if should_stay_sparse(sparse) and np.isfinite((sparse := as_compressed(sparse)).data).all():
        return sparse, names
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the study has warned of these columns already
        X, schema = as_features(X)
    if (X != X).any():
        X = np.where(X == X, X, weighted_median(X, np.ones(len(X))))
    return X, schema.feature_names


def gather_clusters(X: Any, features: np.ndarray, correlation: float) -> list[np.ndarray]:
    """Each of `features` in turn, unless it is taken, leads those that correlate with it so much.

    Comparing with the leader alone keeps a chain of neighbours from becoming one cluster.
    """
    columns = as_numbers("X", X[:, features]).T.astype(float)
    columns -= columns.mean(axis=1, keepdims=True)
    columns /= np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), np.finfo(float).tiny)
    clusters, free = [], np.ones(len(features), bool)
    for leader in range(len(features)):
        if free[leader]:
            near = np.abs(columns[leader + 1 :] @ columns[leader]) >= correlation - 1e-12
            members = np.append(leader, leader + 1 + np.flatnonzero(near & free[leader + 1 :]))
            free[members] = False
            clusters.append(features[members])
    return clusters
