"""What a study does with one split, and what a checkpoint knows that by."""

import dataclasses
import functools
import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families.metrics import held_out_scores
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.missing import weighted_median
from jaxsparse._models.model import Model
from jaxsparse._numerics.linalg import dot
from jaxsparse._resampling.fingerprint import digest, fingerprint
from jaxsparse._resampling.study.splits import SplitRows, Splits
from jaxsparse._runtime.checkpoint import setting_of


def run_split(shared: tuple[Data, Model], split: SplitRows) -> dict[str, jax.Array]:
    """One split's entry in each array of a `MethodResult`, about the data's origins."""
    data, method = shared
    data = data.about_origin()
    key = jax.random.wrap_key_data(split.fold_key, impl="threefry2x32")
    train, test = _filled(data.take(split.train), data.take(split.test))
    fitted = method.select(train, key)
    model = fitted.predictor
    coef, level, origin = model.coef[-1], model.level[-1], model.origin[2]
    eta = fitted.linear_predictor(test)
    return held_out_scores(
        method.family, method.family.observed(test.outcome), eta, test.weight
    ) | {
        "coef": coef,
        "intercept": level - dot(coef, origin),
        "lam": jnp.asarray(fitted.lam, eta.dtype),
        "gamma": jnp.asarray(fitted.gamma, eta.dtype),
        "status": fitted.status.astype(jnp.int32),
        "n_steps": fitted.n_steps,
        "n_failed_folds": fitted.n_failed_folds,
        "at_grid_end": jnp.asarray(fitted.at_grid_end),
        "n_rows": model.n_rows,
        "test_eta": eta,
    }


def _filled(train: Data, test: Data) -> tuple[Data, ...]:
    """Both sides, with their gaps filled from the training rows alone."""
    if train.gaps is None or test.gaps is None:
        return train, test
    fill = weighted_median(jnp.where(train.gaps, jnp.nan, train.X), train.weight)[None]
    return tuple(
        dataclasses.replace(side, X=jnp.where(gaps, fill, side.X), gaps=None)
        for side, gaps in ((train, train.gaps), (test, test.gaps))
    )


def split_program(method: Model) -> Any:
    """One split, as a compiled function of the data and its rows."""
    return jax.jit(functools.partial(_run_own, method))


def _run_own(method: Model, data: Data, rows: Any) -> Any:
    return run_split((data, method), rows)


def of_splits(splits: Splits, are_given: bool) -> dict[str, Any]:
    """The user's masks; or the first that was drawn, which stands for the way of drawing all."""
    count = None if are_given else 1
    return {"splits": digest(splits.train[:count], splits.test[:count], splits.fold_keys[:1])}


def of_methods(methods: dict[str, Model], data: Data, splits: Splits) -> dict[str, dict[str, Any]]:
    """Each one's settings. A function is known by its program, with the values it closes over."""
    settings = {}
    for name, method in methods.items():
        if (own := method.settings()) is None:
            settings[name] = {setting_of(name): _of_program(name, method, data, splits)}
        else:
            settings[name] = fingerprint(own, f"{setting_of(name)}: ")
    return settings


def _of_program(name: str, method: Model, data: Data, splits: Splits) -> str:
    text = split_program(method).lower(data.nameless(), splits.rows(np.array(0))).as_text()
    if "_callback" in text:
        raise ValueError(
            f"method {name!r} calls back into Python, where a change cannot be seen, so it "
            "runs neither with a checkpoint nor in a cluster"
        )
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
