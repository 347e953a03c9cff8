"""Product-limit estimates (Kaplan and Meier, 1958), under (draws, n) weights.

Where an event and a censoring are tied, the event comes first.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxsparse._resampling.evaluation.ranks import before, tally_by


class LifeTable(NamedTuple):
    """The weight at each distinct time. All but `time` are (draws, times)."""

    time: np.ndarray
    at_risk: np.ndarray
    events: np.ndarray
    censored: np.ndarray

    @classmethod
    def of(
        cls, weights: np.ndarray, event: np.ndarray, time: np.ndarray, entry: Any
    ) -> "LifeTable":
        """Of rows that are at risk over `(entry, time]`; from the beginning, if `entry` is None."""
        distinct, tally = tally_by(time)
        events, censored = tally(weights * event), tally(weights * (1 - event))
        at_risk = np.cumsum((events + censored)[:, ::-1], axis=1)[:, ::-1]
        if entry is not None:
            entries, by_entry = tally_by(-entry)
            waiting = before(by_entry(weights))[:, np.searchsorted(entries, -distinct, "right")]
            at_risk = np.maximum(at_risk - waiting, events + censored)
        return cls(distinct, at_risk, events, censored)

    def survival(self, times: np.ndarray) -> np.ndarray:
        """The chance of no event up to each time."""
        return self._product(self.events, self.at_risk, times, "right")

    def uncensored(self, times: np.ndarray) -> np.ndarray:
        """The chance of no censoring before each time."""
        return self._product(self.censored, self.at_risk - self.events, times, "left")

    def _product(self, lost: np.ndarray, among: np.ndarray, times: np.ndarray, side: Any) -> Any:
        left = np.ones((len(lost), 1 + len(self.time)))
        left[:, 1:] -= lost / np.where(lost > 0, np.maximum(among, lost), 1)
        return np.cumprod(left, axis=1).take(np.searchsorted(self.time, times, side), axis=1)


def end_of_follow_up(time: np.ndarray, event: np.ndarray) -> float:
    """From this time on nothing is known, unless every last row had its event."""
    return np.inf if event[time == time.max()].all() else float(time.max())
