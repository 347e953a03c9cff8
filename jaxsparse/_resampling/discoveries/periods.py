"""Rows in time order, which are compared only with those of their own period."""

import dataclasses

import numpy as np

from jaxsparse._inputs.data import Data
from jaxsparse._inputs.order import in_sequence, periods_of


def calendar_of(data: Data) -> np.ndarray:
    """(periods, length) places among the rows with weight. -1 fills the last period.

    They go by time alone, since groups that run side by side share its drift.
    """
    data = dataclasses.replace(data, row_groups=None)
    rows = in_sequence(data)
    length, places = np.sum(periods_of(data) == 0), (np.cumsum(data.weight > 0) - 1)[rows]
    return np.pad(places, (0, -len(rows) % length), constant_values=-1).reshape(-1, length)


def period_of_each(calendar: np.ndarray) -> np.ndarray:
    """That of each row with weight."""
    return np.argsort(calendar[calendar >= 0]) // calendar.shape[1]


def without_drift(data: Data) -> Data:
    """With each column centred in each period, so that the lasso cannot fit a drift by another."""
    X, rows = np.zeros_like(data.X), np.flatnonzero(data.weight > 0)
    for places in calendar_of(data):
        own = rows[places[places >= 0]]
        part = data.X[own] - data.X[own[0]]  # so that a constant leaves no rounding
        X[own] = part - np.average(part, axis=0, weights=data.weight[own])
    return dataclasses.replace(data, X=X, gaps=None)


def effective_rows(Z: np.ndarray, calendar: np.ndarray) -> int:
    """As many independent rows would give chance correlations of the same size (Bartlett, 1935)."""
    courses = np.pad(Z, ((0, 0), (0, 1)))[:, calendar].reshape(-1, calendar.shape[1])
    covariance = (courses.T @ courses).astype(float)
    return max(int(len(calendar) * np.trace(covariance) ** 2 / np.sum(covariance**2)), 1)


def serial_spread(residual: np.ndarray, unexplained: np.ndarray, calendar: np.ndarray) -> float:
    """The deviation of their product, if only periods that are not adjacent are independent.

    It is the wider of two: with the feature's course in each period drawn from those of all
    periods; and the sandwich. `residual` has unit length.
    """
    left = unexplained - residual * (residual @ unexplained)
    r, u, left = (np.append(own, 0)[calendar] for own in (residual, unexplained, left))
    products, n_periods = r @ u.T, len(residual) / calendar.shape[1]
    adjacent = np.sum(products[1:, 1:] * products[:-1, :-1]) / max(n_periods - 1, 1)
    drawn = np.sum(products**2) / n_periods + 2 * max(adjacent, 0)
    sandwich = np.sum(np.sum(r * left, axis=1) ** 2) * len(calendar) / max(len(calendar) - 1, 1)
    return float(np.sqrt(max(drawn, sandwich)))
