"""How a fit ended. Failure is data, so that one bad member cannot stop its batch."""

import enum
from typing import Any

import numpy as np
from jax.typing import ArrayLike


class Status(enum.IntEnum):
    """The values in a result's `status`. They are never renumbered.

    Where one status stands for several fits, as for a split and its folds, it is their largest.
    """

    CONVERGED = 0
    MAX_STEPS = 1
    MAX_FEATURES = 2
    SEPARATED = 3
    STALLED = 4
    INVALID_INPUT = 5

    @property
    def message(self) -> str:
        """What happened, and what to do about it."""
        return _MESSAGES[self]


# Not a `Status`, and never shown: a program without the general solver gives it where that is
# needed, and the driver then runs the member again. As the largest, it wins any maximum.
POSTPONED = 99

_MESSAGES = {
    Status.CONVERGED: "the certificate is met",
    Status.MAX_STEPS: (
        "the solver ran out of steps; raise max_steps or tol, or if that fails turn on float64"
    ),
    Status.MAX_FEATURES: "a larger model would fit better; to allow one, raise max_features",
    Status.SEPARATED: (
        "unpenalised columns predict some outcomes perfectly, and under such separation no "
        "finite optimum exists; give those columns a penalty, or select fewer"
    ),
    Status.STALLED: (
        "rounding error is larger than tol allows; raise tol, or turn on float64 with "
        'jax.config.update("jax_enable_x64", True) and pass X as float64'
    ),
    Status.INVALID_INPUT: "the input is invalid; call outside jit and vmap to see why",
}


class ConvergenceWarning(UserWarning):
    """A fit did not meet its certificate, or a choice of lambda cannot be trusted."""


def is_no_failure(status: Any) -> Any:
    """Whether a fit converged, or stopped at the size that it was given."""
    return (status == Status.CONVERGED.value) | (status == Status.MAX_FEATURES.value)


def describe_failures(status: ArrayLike, noun: str) -> list[str]:
    """One line for each kind of failure among `status`, with its count."""
    status = np.asarray(status)
    return [
        f"{count} of {status.size} {noun} "
        f"{'reached max_features' if kind == Status.MAX_FEATURES else 'did not converge'} "
        f"({kind.name}): {kind.message}."
        for kind in Status
        if kind != Status.CONVERGED and (count := np.count_nonzero(status == kind))
    ]
