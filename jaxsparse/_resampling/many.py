"""`fit_many`: one fit for each of many outcomes."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxsparse._families.choosing import as_family
from jaxsparse._families.reading import read_rows
from jaxsparse._inputs.cells import as_pandas, is_frame
from jaxsparse._inputs.checks import as_choice, as_numbers, require_memory
from jaxsparse._inputs.data import COPIES_OF_X, Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.survival import Survival, refuse_survival
from jaxsparse._inputs.tracing import outside_any_transform
from jaxsparse._models.cv import CVModel
from jaxsparse._models.model import Model
from jaxsparse._models.path import GLMModel, PathModel
from jaxsparse._models.rvm import RVMModel
from jaxsparse._models.subsets import SubsetsModel
from jaxsparse._models.subsets_cv import SubsetsCVModel
from jaxsparse._path.batch import Batch
from jaxsparse._path.grid import default_ratio
from jaxsparse._path.outcomes import fit_outcomes
from jaxsparse._path.plan import Plan, plan_outcomes
from jaxsparse._resampling.fingerprint import of_data, require_same_everywhere
from jaxsparse._results.fit import with_names
from jaxsparse._results.report import warn_of_problems
from jaxsparse._runtime import cluster
from jaxsparse._runtime.driver import drive
from jaxsparse._runtime.policy import as_budget, group_size, require_budget

_MODELS: dict[str, type[Model]] = {
    own.name: own for own in (CVModel, PathModel, GLMModel, RVMModel, SubsetsModel, SubsetsCVModel)
}
_TAKING_TURNS = 8  # outcomes that share only the centring of X
# A column that lies so many of an outcome's own deviations from the other rows loses it digits.
_SWAMPED = 30


@takes_rows
def fit_many(
    X: Any,
    Y: Any,
    *,
    method: str = "cv",
    key: Any = 0,
    memory_budget: float | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Any:
    """Fit each column of `Y` on the same features, as for probes or expression QTLs.

    The result is a batch: `many[i]` is what the method gives for `Y[:, i]`, to within `tol`, and
    `many.coef` has a first axis for the outcomes. Each has its own grid, folds and certificate.
    The work is spread over all cores and devices. Under a transform, it is a `vmap` of the method.

    Args:
        X: (n, p) features.
        Y: (n, m) outcomes of one family: an array or a frame. Classes must be equally many in
            all; under a transform, K of them are (n, m, K) indicators. For Cox's model it is a
            `Survival` whose fields are (n, m), or (n,) where all share them. With `missing=`, a
            gap in one outcome leaves its row out of that fit alone.
        method: "cv", "path", "glm", "rvm", "subsets" or "subsets_cv", for the function `fit_cv`,
            and so on.
        key: As in `fit_cv`. All outcomes draw their folds from it.
        memory_budget: The bytes of working memory on each device, besides `X` and the result.
        progress: As in `mccv`.
        **options: The function's other arguments, but for `init`; "glm" needs `lam`.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> X = np.random.default_rng(0).normal(size=(120, 8))
        >>> many = js.fit_many(X, X[:, :3], method="glm", lam=0.5, family="gaussian")
        >>> len(many), np.flatnonzero(many[2].coef)
        (3, array([2]))
    """
    kind = _MODELS[as_choice("method", method, _MODELS)]
    if "init" in options:
        raise TypeError("fit_many takes no init; for a start for each outcome, use jax.vmap")
    if method == "glm" and "lam" not in options:
        raise TypeError("method='glm' needs lam")
    options |= {"key": key} if method in ("cv", "rvm", "subsets_cv") else {}
    if options.get("family") != "cox":
        refuse_survival(Y)
    if not outside_any_transform():
        run = functools.partial(kind.run, X, memory_budget=memory_budget, **options)
        return _mapped(run, Y, np.shape(X)[0])

    with cluster.together():
        budget = as_budget(memory_budget)
        data, model, outcomes = _read(kind, X, Y, options)
        result_bytes = 2 * len(outcomes.y) * model.cost(data.X.shape).result_bytes
        require_memory(result_bytes, "take fewer columns of Y at a time", on_host=True)
    if jax.process_count() > 1:
        require_same_everywhere(of_data(data.with_outcome(outcomes), jax.random.key(0)))
    many = with_names(_fit_all(data, outcomes.nameless(), model, budget, progress), data)
    warn_of_problems(many, has_limit=model.has_own_limit)
    return many


def _tables(Y: Any, n: int) -> dict[str, Any]:
    """The fields of Y that have a column for each outcome."""
    if isinstance(Y, Survival):
        tables = {name: own for name, own in vars(Y).items() if np.ndim(own) > 1} or {
            "time": Y.time
        }
    else:
        tables = {"Y": as_numbers("Y", Y) if hasattr(Y, "toarray") else Y}
    shapes = {np.shape(table)[:2] for table in tables.values()}
    if len(shapes) > 1 or len(shape := min(shapes)) != 2 or shape[0] != n or not shape[1]:
        raise ValueError(
            f"Y must have shape ({n}, m), with a row for each row of X and a column for each "
            f"outcome, but its shape is {' and '.join(map(str, sorted(shapes)))}"
        )
    return tables


def _with_columns(Y: Any, columns: dict[str, Any]) -> Any:
    return dataclasses.replace(Y, **columns) if isinstance(Y, Survival) else columns["Y"]


def _mapped(run: Callable[[Any], Any], Y: Any, n: int) -> Any:
    tables = {name: as_numbers(name, table) for name, table in _tables(Y, n).items()}
    return jax.vmap(lambda columns: run(_with_columns(Y, columns)), in_axes=1)(tables)


def _columns_of(Y: Any, n: int) -> Iterator[tuple[Any, Any]]:
    """Each outcome, after its name or number."""

    def columns(table: Any) -> list[tuple[Any, Any]]:
        table = as_pandas(table)
        return list(
            table.items() if is_frame(table) else enumerate(np.asanyarray(table).swapaxes(0, 1))
        )

    tables = {name: columns(table) for name, table in _tables(Y, n).items()}
    for own in zip(*tables.values(), strict=True):
        yield own[0][0], _with_columns(Y, dict(zip(tables, (y for _, y in own), strict=True)))


def _read(
    kind: type[Model], X: Any, Y: Any, options: dict[str, Any]
) -> tuple[Data, Model, Outcome]:
    """The data, with the first outcome but every row's weight; and all the outcomes, stacked."""
    of_rows = ("family", "ties", "offset", "positive_class", "fit_intercept", "missing")
    reading = {name: options.pop(name) for name in of_rows if name in options}
    common: dict[str, Any] = {
        name: reading[name] for name in ("fit_intercept", "missing") if name in reading
    }
    if not as_family(reading.get("family", "binomial")).has_intercept:
        common["fit_intercept"] = True
    # A quantity stands in while X and the weights are read.
    common |= {"family": "gaussian", "sample_weight": options.pop("sample_weight", None)}
    data, _ = read_rows(X, np.zeros(np.shape(X)[:1]), ("sparse",), **common)
    blank, model = np.zeros((len(data.y), 1), data.X.dtype), None
    outcomes: dict[tuple[int, Any], Outcome] = {}
    for number, (name, y) in enumerate(_columns_of(Y, len(data.y))):
        with _in_column(name):
            own, checked = read_rows(blank, y, sample_weight=data.weight, **reading)
        if model is None:
            data = data.with_outcome(own.outcome, weight=data.weight)
            data, model = kind.checked(data, **options, **checked)
        with _in_column(name):
            model.check(data.with_outcome(own.outcome))
        if (jax.tree.structure(own.outcome), own.offset.shape) != (
            jax.tree.structure(data.outcome),
            data.offset.shape,
        ):
            raise ValueError(
                f"columns {next(iter(outcomes))[1]!r} and {name!r} of Y name or order their "
                "classes differently, or have not equally many; use the same names in all, in one "
                "order, or else numbers. Strata with names must be shared too"
            )
        outcomes[number, name] = own.outcome
    assert model is not None
    return data, model, jax.tree.map(lambda *fields: np.stack(fields), *outcomes.values())


@contextlib.contextmanager
def _in_column(name: Any) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in column {name!r} of Y: {error}") from None


def _some(outcomes: Outcome, numbers: Any) -> Outcome:
    return jax.tree.map(lambda field: field[numbers], outcomes)


def _fit_all(
    data: Data, outcomes: Outcome, model: Model, budget: int | None, progress: bool | None
) -> Any:
    """A batch of results. The few outcomes that could spoil a group are fitted by direct calls."""
    data, apart = data.filled(), _stand_apart(outcomes.weight, data)
    kinds, parts = np.where(apart, np.inf, 0), []
    if isinstance(model, PathModel) and model.grid.goes_on:  # a group's grids go equally far
        n_events = np.array([_some(outcomes, i).n_events() for i in range(len(apart))])
        kinds += default_ratio(n_events, data.n_features, type(outcomes))
    for kind in np.unique(kinds[~apart]):
        parts.append(_fit_in_groups(data, _some(outcomes, kinds == kind), model, budget, progress))
    for number in np.flatnonzero(apart):
        alone = model.fit(data.with_outcome(_some(outcomes, number)))
        parts.append(jax.tree.map(lambda leaf: np.asarray(leaf)[None], alone))
    if len(parts) > 1:
        place = np.argsort(np.argsort(kinds, kind="stable"))
        parts = [jax.tree.map(lambda *leaves: np.concatenate(leaves)[place], *parts)]
    return jax.device_put(parts[0])


def _stand_apart(weights: np.ndarray, data: Data) -> np.ndarray:
    """Which outcomes have such gaps that they cannot share the others' centring of X."""
    counts, n = np.count_nonzero(weights, axis=1), np.count_nonzero(data.weight)
    apart = np.zeros(len(counts), bool)
    if not len(gapped := np.flatnonzero(counts < n)):
        return apart
    X = data.host_columns(slice(None)).astype(float)
    X -= X.mean(axis=0)
    squares = X**2
    for part in np.array_split(gapped, -(-len(gapped) // n)):  # each no larger than X
        shares = weights[part][:, data.weight > 0].astype(float)
        shares /= shares.sum(axis=1, keepdims=True)
        mean = shares @ X
        variance = shares @ squares - mean**2
        varies = variance > 1e-14 * mean**2  # a constant column is recognised as such
        swamped = mean**2 + squares.mean(axis=0) > _SWAMPED**2 * variance
        apart[part] |= np.any(varies & swamped, axis=1)
    return apart


def _fit_in_groups(
    data: Data, outcomes: Outcome, model: Model, budget: int | None, progress: bool | None
) -> Any:
    count, shape, plan = len(outcomes.y), data.X.shape, None
    if isinstance(model, PathModel):
        plan = plan_outcomes(shape, model.options, model.grid.size, count, budget)
    size = plan.group if plan else group_size(count, _TAKING_TURNS, take_turns=True)
    n_bytes = plan.bytes if plan else model.cost(shape).bytes
    require_budget("fit", n_bytes, budget)
    # The last outcome repeats, to fill the last group.
    numbers = np.arange(-(-count // size) * size).clip(max=count - 1).reshape(-1, size)
    found = drive(
        _fit_group,
        (data, model.sharing_x(), plan),
        _some(outcomes, numbers),
        n_bytes + (COPIES_OF_X - 1) * data.matrix_bytes * (budget is None),
        budget,
        ("fit_many", "outcome", progress),
        n_units=count,
    )
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], found)


def _fit_group(shared: tuple[Data, Any, Plan | None], outcomes: Outcome) -> Any:
    """With a plan, they are solved as one problem."""
    data, model, plan = shared
    if plan is None:
        return jax.vmap(lambda own: model.fit(data.with_outcome(own)))(outcomes)
    found = fit_outcomes(data, outcomes, model.options, Batch(model.grid, plan))
    return jax.vmap(lambda path, own: model.result(path, data.with_outcome(own)))(found, outcomes)
