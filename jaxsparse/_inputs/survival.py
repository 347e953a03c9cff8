"""Times to an event: what the user gives, and the order that Cox's model reads from it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.buckets import padded
from jaxsparse._inputs.cells import as_pandas
from jaxsparse._inputs.checks import Array, as_vector, cast, require, require_length, require_range
from jaxsparse._inputs.labels import plain_label
from jaxsparse._inputs.spelling import setting
from jaxsparse._inputs.tracing import is_traced

_LAST = 2**30 - 1  # the rank and the stratum of padding
# Times are tied if they differ by no more than this share of their mean size, as in R's coxph.
_TIED = 2.0**-26
# float32 rounds by as much as real times can differ. So these shares count only where several
# gaps are below one, and all the others are far above it.
_ROUGHLY_TIED = (2.0**-17, 2.0**-13)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Survival:
    """The outcome of `family="cox"`. It is a pytree, and `y[rows]` takes some of its rows.

    Attributes:
        time: (n,) when each row had its event, or was last seen without it. At least 0, or else
            above `start`. Timedeltas count in days. Times that differ only by rounding are tied.
        event: (n,) 1 or True for an event, and 0 or False where the row is censored.
        start: (n,) for rows that are at risk only over `(start, time]`, as after late entry or
            when a subject has a row for each value of its features.
        strata: (n,) labels. Each stratum has a baseline hazard of its own.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(60, 20))
        >>> time = rng.exponential(np.exp(-2 * X[:, 3]))
        >>> fit = js.fit_glm(X, js.Survival(time.clip(max=2), time < 2), 0.3, family="cox")
        >>> np.flatnonzero(fit.coef), fit.survival(X, [0.5, 1.0]).shape
        (array([3]), (60, 2))
    """

    time: Any
    event: Any
    start: Any = None
    strata: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        """That of `time`. By this, scikit-learn knows that it can take rows."""
        return np.shape(self.time)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Any) -> "Survival":
        if isinstance(rows, tuple) and rows[1:] == (...,):  # as scikit-learn asks
            rows = rows[0]

        def some(field: Any) -> Any:
            if field is None:
                return None
            xp: Any = jnp if is_traced(field, rows) else np
            field = as_pandas(field)
            if not hasattr(field, "iloc"):
                return xp.asarray(field)[rows]
            return field.iloc[np.asarray(rows) if hasattr(rows, "iloc") else rows]

        return Survival(**{name: some(field) for name, field in vars(self).items()})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Spells:
    """Each row is at risk over `(start, stop]`. All arrays are (n,).

    Those two are ranks, by stratum and then by time. So rounding makes no ties, and a row is at
    risk only in its own stratum.
    """

    stop: Array
    start: Array | None  # None where every row is at risk from the beginning
    time: Array  # the user's
    stratum: Array | None  # whole numbers: the user's, or positions in `names`
    entry: Array | None = None  # the user's start
    names: tuple[Any, ...] | None = dataclasses.field(default=None, metadata={"static": True})

    def with_rows(self, n: int) -> "Spells":
        """Padded with rows that come last."""
        return jax.tree.map(lambda field: padded(field, n, value=_LAST), self)


def refuse_survival(y: Any) -> None:
    """For any family but Cox's."""
    if isinstance(y, Survival) or getattr(getattr(y, "dtype", None), "names", None):
        kind = "a Survival" if isinstance(y, Survival) else "a record array of times and events"
        raise ValueError(f"y is {kind}, which needs {setting('family', 'cox')}")
    if isinstance(y, tuple) and len(y) == 2 and np.ndim(y[0]) == 1:
        raise ValueError(
            "y is a pair of arrays; for times and events, pass Survival(time, event) and "
            + setting("family", "cox")
        )


def as_days(name: str, times: Any) -> Any:
    """Timedeltas as numbers, with NaN for a gap. Anything else as it is."""
    if (kind := _kind_of_time(times)) == "dates":
        raise ValueError(f"{name} holds dates; subtract the date at which follow-up began")
    if kind != "durations":
        return times
    import pandas as pd

    days = pd.to_timedelta(np.ravel(as_pandas(times))) / pd.Timedelta(days=1)
    return days.to_numpy(float).reshape(np.shape(times))


def _kind_of_time(times: Any) -> str:
    if is_traced(times) or (values := np.asarray(as_pandas(times))).dtype.kind not in "mMO":
        return "numbers"
    import pandas as pd

    kind = pd.api.types.infer_dtype(values.ravel())
    return "durations" if "delta" in kind else "dates" if kind.startswith("date") else "numbers"


def as_survival(y: Any, n: int, allows_gaps: bool) -> Survival:
    """With arrays for fields, and an event of NaN wherever any field is missing."""
    names = list(getattr(getattr(y, "dtype", None), "names", None) or ())
    if len(names) == 2:
        if y.dtype[0].kind != "b":
            raise ValueError(f"y's first field, {names[0]!r}, must be the event, and boolean")
        y = Survival(y[names[1]], y[names[0]])
    if not isinstance(y, Survival):
        raise ValueError(
            f"{setting('family', 'cox')} needs y=jaxsparse.Survival(time, event), or a record "
            "array of scikit-survival"
        )
    durations = as_days("time", y.time), y.event, as_days("start", y.start)
    if y.start is not None and _kind_of_time(y.time) != _kind_of_time(y.start):
        raise ValueError("time and start must both be timedeltas, or both be numbers")
    time, event, start = (
        None if field is None else as_vector(name, _with_nan(field), n, "row")
        for name, field in zip(("time", "event", "start"), durations, strict=True)
    )
    if time is None or event is None:
        raise ValueError("a Survival needs both time and event")
    strata = y.strata
    if strata is not None:
        strata = strata if is_traced(strata) else as_labels(strata)
        require_length("strata", strata, n, "row")
    if not is_traced(time, event, start, strata):
        import pandas as pd

        fields = vars(Survival(time, event, start, strata)).items()
        gaps = {name: pd.isna(field) for name, field in fields if field is not None}
        if not allows_gaps and (name := next((n for n in gaps if gaps[n].any()), None)):
            rows, first = getattr(getattr(y, name), "index", None), np.argmax(gaps[name])
            raise ValueError(
                f"{name} is missing in {gaps[name].sum():,} of {n:,} rows, first in row "
                f"{rows[first] if isinstance(rows, pd.Index) else first}; pass "
                f"{setting('missing', 'drop')} to leave such rows out"
            )
        event = np.where(np.any([*gaps.values()], axis=0), np.nan, event)
    return Survival(time, event, start, strata)


def _with_nan(values: Any) -> Any:
    values = as_pandas(values)
    is_nullable = hasattr(values, "iloc") and values.dtype.kind in "biuf" and values.hasnans
    return values.to_numpy(float, na_value=np.nan) if is_nullable else values


def as_labels(labels: Any) -> np.ndarray:
    """An array in which a gap among words stays a gap. Dates and intervals become words."""
    if (array := np.asarray(labels := as_pandas(labels))).dtype.kind in "biuf" or array.ndim != 1:
        return array
    import pandas as pd

    return np.array([plain_label(label) for label in pd.Series(labels, dtype=object)], object)


def encode_survival(y: Survival, counted: Array, dtype: np.dtype) -> tuple[Array, Spells]:
    """The events as 0 or 1, and the spells. What only a trace can hide makes an event NaN."""
    xp: Any = jnp if is_traced(y, counted) else np
    rules = [
        ("time", y.time, abs(y.time) < np.inf, "finite"),
        ("event", y.event, (y.event == 0) | (y.event == 1), "0 or False if censored, else 1"),
    ]
    is_rough = y.time.dtype == np.float32
    if y.start is None:
        time, start = _tied(_widened(y.time), counted, is_rough), None
        rule = "finite and non-negative"  # with a start, the origin is the user's to choose
        rules.insert(0, ("time", y.time, (y.time >= 0) & (y.time < np.inf), rule))
    else:
        both = xp.append(_widened(y.time), _widened(y.start))
        time, start = xp.split(_tied(both, xp.tile(counted, 2), is_rough), 2)
        rules.append(("start", y.start, abs(y.start) < np.inf, "finite"))
        rules.append(("time", y.time, time > start, "later than its start"))
    event = xp.where(counted, cast(y.event, dtype), 0)
    for name, values, holds, rule in rules:
        passed = holds | ~counted
        if not is_traced(passed):
            require(name, values, lambda _, passed=passed: passed, rule)  # type: ignore[misc]
        event = xp.where(passed, event, np.nan)
    if not is_traced(event) and not event.any():
        raise ValueError("y has no events on the rows with weight: every row is censored")

    stratum, names = _number_strata(y.strata)
    xp = jnp if is_traced(time, start, stratum) else np
    rounded = cast(require_range("time", time, dtype, counted), dtype)
    if start is None and stratum is None:
        return event, Spells(_ranks(xp, time, xp.zeros(len(time), np.int32)), None, rounded, None)
    entry = None if start is None else cast(start, dtype)
    start = xp.full_like(time, -1) if start is None else start  # before any time
    layer = xp.zeros(len(time), np.int32) if stratum is None else stratum
    stop, start = xp.split(_ranks(xp, xp.append(time, start), xp.tile(layer, 2)), 2)
    return event, Spells(stop, start, rounded, stratum, entry, names)


def _widened(time: Array) -> Array:
    """Only their order enters a fit, so times have no derivative."""
    if is_traced(time):
        return jax.lax.stop_gradient(time).astype(float)
    return np.where(np.isfinite(time), time.astype(float), 0)


def _tied(times: Array, counted: Array, is_rough: bool) -> Array:
    """With times that only rounding tells apart at the least of them. Whole numbers are exact."""
    xp: Any = jnp if is_traced(times, counted) else np
    size = xp.where(counted, abs(times), 0).sum() / counted.sum().astype(times.dtype)
    # Far from 0, as Unix times are, their range is what counts.
    latest, earliest = (xp.where(counted, sign * times, -np.inf).max() for sign in (1, -1))
    size = xp.clip(latest + earliest, size / 2**20, size)
    order = xp.argsort(times)
    rising = times[order]
    is_whole = rising % 1 == 0
    gaps, widest = xp.diff(rising), _TIED * size
    for bar in _ROUGHLY_TIED * is_rough:
        are_small = gaps <= bar * size
        stand_apart = xp.all(are_small | (gaps > 16 * bar * size)) & (
            (are_small & (gaps > 0)).sum() > 2
        )
        widest = xp.where(stand_apart, bar * size, widest)
    is_new = xp.pad((gaps > widest) | (is_whole[1:] & is_whole[:-1]), (1, 0))
    run = xp.cumsum(is_new, dtype=np.int32)
    return rising[xp.searchsorted(run, run)][xp.argsort(order)]


def _number_strata(strata: Any) -> tuple[Array | None, tuple[Any, ...] | None]:
    if strata is None:
        return None, None
    if is_traced(strata):
        if strata.dtype.kind not in "biu":
            raise ValueError(f"traced strata must be integers, but their dtype is {strata.dtype}")
        return strata.astype(np.int32), None
    if strata.dtype.kind in "biu" and np.abs(strata.astype(float)).max() < _LAST:
        return strata.astype(np.int32), None
    import pandas as pd

    numbers, names = pd.factorize(strata)
    return numbers.astype(np.int32), tuple(names.tolist())


def _ranks(xp: Any, time: Array, stratum: Array) -> Array:
    order = xp.lexsort((time, stratum))
    is_new = (xp.diff(time[order]) != 0) | (xp.diff(stratum[order]) != 0)
    return xp.cumsum(xp.pad(is_new, (1, 0)), dtype=np.int32)[xp.argsort(order)]
