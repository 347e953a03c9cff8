"""`permutation_test`: could chance alone have scored so well?"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._families.metrics import METRICS
from jaxsparse._families.reading import read_on_host
from jaxsparse._inputs.checks import Array, as_count, as_key
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.labels import Labels
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.spelling import warn_caller
from jaxsparse._inputs.unpenalised import blank_references
from jaxsparse._models.again import (
    is_fit,
    model_of,
    reading_for,
    require_no_options,
    with_groups_of,
)
from jaxsparse._models.catalogue import Shared, choose_methods, own_options
from jaxsparse._models.folds import Folds, check_metric, draw_folds, prepare_folds, require_a_score
from jaxsparse._models.model import Model
from jaxsparse._numerics.status import Status, describe_failures
from jaxsparse._resampling.fingerprint import of_data, require_same_everywhere
from jaxsparse._results.report import OfFamily, describe_outcome, spread, warn_of_problems
from jaxsparse._runtime import cluster
from jaxsparse._runtime.driver import drive, require_concrete
from jaxsparse._runtime.policy import as_budget

# Equal counts of errors, summed in another order, must still tie.
_ROUNDINGS = 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class PermutationTest(OfFamily):
    """A method's cross-validated score, among those that it gets on shuffled outcomes.

    Attributes:
        status: (1 + n_permutations,) the worst `Status` of the data's folds, then each shuffle's.
        n_steps: Likewise, the solver's steps over the folds.
        method: What was tested.
        metric: The score's name.
        feature_names: The features' names, (p,), if X was a data frame.
    """

    _scores: np.ndarray  # like `status`
    status: np.ndarray
    n_steps: np.ndarray
    _labels: Labels | None
    method: str = dataclasses.field(metadata={"static": True})
    metric: str = dataclasses.field(metadata={"static": True})
    _family: Family = dataclasses.field(metadata={"static": True})
    feature_names: tuple[str, ...] | None = dataclasses.field(metadata={"static": True})

    @property
    def score(self) -> float:
        """On the data. It is the best over lambda, so it flatters, as each of `null` does."""
        return float(self._scores[0])

    @property
    def null(self) -> np.ndarray:
        """(n_permutations,) the scores on shuffled outcomes."""
        return self._scores[1:]

    @property
    def p_value(self) -> float:
        """The share of all the scores, `score` included, that are at least as good as it."""
        return np.nan if np.isnan(self.score) else (1 + self._n_as_good) / len(self._scores)

    @property
    def converged(self) -> np.bool_:
        """Whether every fold of every shuffle meets its certificate."""
        return np.all(self.status == Status.CONVERGED)

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The negative and the positive class, or all those of a multinomial outcome."""
        return None if self._labels is None else self._labels.classes

    def to_frame(self) -> Any:
        """A pandas frame with a row for each shuffle, after row 0 for the data."""
        import pandas as pd

        columns = {self.metric: self._scores, "converged": self.status == Status.CONVERGED}
        return pd.DataFrame(columns).rename_axis("permutation")

    @property
    def _n_as_good(self) -> int:
        """A score that is NaN counts against the features."""
        loss = -self._scores if METRICS[self.metric].higher_is_better else self._scores
        rounding = _ROUNDINGS * np.finfo(loss.dtype).eps * abs(loss[0])
        return int(np.sum(~(loss[1:] > loss[0] + rounding)))

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return ()

    def _lines(self) -> list[str]:
        verdict = (
            f"{self._n_as_good} of {len(self.null)} shuffles did as well: p = {self.p_value:.3g}"
        )
        return [
            f"Permutation test of {self.method} ({describe_outcome(self._family, self._labels)})",
            f"Cross-validated {self.metric} is {self.score:.4g}, and "
            f"{spread(self.null, '.4g')} on shuffled outcomes",
            "The data has no score, so there is no test" if np.isnan(self.score) else verdict,
        ]

    def _problems(self) -> list[str]:
        problems = describe_failures(self.status, "cross-validations")
        if count := np.isnan(self.null).sum():
            problems.append(f"{count} shuffles have no score, which raises the p-value.")
        return problems


@takes_rows
def permutation_test(
    X: Any,
    y: Any,
    *,
    key: Any = 0,
    method: Any = "lasso",
    n_permutations: int = 1000,
    metric: str | None = None,
    n_folds: int | None = None,
    n_repeats: int | None = None,
    family: str | Family | None = None,
    keep: Any = None,
    row_groups: Any = None,
    lambdas: Any = None,
    n_lambdas: int = 100,
    lambda_min_ratio: Any = None,
    memory_budget: float | None = None,
    progress: bool | None = None,
    **options: Any,
) -> PermutationTest:
    """Test whether the features predict the outcome at all.

    The method is cross-validated on the data, and again on each shuffle of the outcomes, with its
    own folds, grid and choice of lambda each time. Weights, offsets and kept features move with
    their outcomes. It hands out the work as `mccv` does, so cannot be called inside `jit`.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        key: A JAX key or an integer seed. Shuffle number i depends only on it and on i.
        method: One of `mccv`'s: a name, a `(name, options)` pair, a fit, or a function that takes
            `sample_weight`. A fit brings its own options, and the defaults of the next four.
        n_permutations: The number of shuffles. The least p-value is `1 / (1 + n_permutations)`.
        metric: As in `fit_cv`.
        n_folds: As in `fit_cv`.
        n_repeats: As in `fit_cv`.
        family: As in `fit_path`. Cox's outcomes are shuffled within their strata.
        keep: Covariates that every model holds. The test is then of what the other features add.
        row_groups: (n,) labels. A group's rows are held out together, and shuffled together: if
            each group has one outcome, groups exchange those; if not, groups of one size exchange
            theirs, in a random order.
        lambdas: As in `fit_path`.
        n_lambdas: As in `fit_path`.
        lambda_min_ratio: As in `fit_path`.
        memory_budget: As in `mccv`.
        progress: As in `mccv`.
        **options: As in `mccv`.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 20))
        >>> y = 3 * X[:, 3] + rng.logistic(size=100) > 0
        >>> js.permutation_test(X, y, method="rvm", n_permutations=19).p_value
        0.05
    """
    require_concrete("permutation_test", X, y, key, options)
    with cluster.together():
        if options.get("order") is not None:
            raise ValueError(
                "permutation_test takes no order: where features and outcomes both drift, "
                "shuffles of single rows find a signal that is not there; use analyze(order=)"
            )
        if refused := options.keys() & {"penalty", "max_features", "rvm_max_features"}:
            raise ValueError(
                f"permutation_test takes no {min(refused)}; say it in method, as in "
                "method='mcp' or method=('rvm', {'max_features': 20})"
            )
        count, budget = as_count("n_permutations", n_permutations, 1), as_budget(memory_budget)
        options |= {
            "lambdas": lambdas,
            "n_lambdas": n_lambdas,
            "lambda_min_ratio": lambda_min_ratio,
        }
        require_no_options([method], own_options(options))
        options = reading_for([method], options | {"family": family})
        data, options = read_on_host(X, y, ("sparse",), row_groups, **options)
        data, keep = blank_references(
            with_groups_of([method], data), keep, options["fit_intercept"]
        )
        given = {"n_folds": n_folds, "n_repeats": n_repeats, "metric": metric}
        usual = {"n_folds": 10, "n_repeats": 1, "metric": "deviance"}
        usual |= model_of(method)[1] if is_fit(method) else {}
        options |= {name: usual[name] if own is None else own for name, own in given.items()}
        check_metric(options["metric"], data)
        # One generator, so that the shuffles' program serves a key of any kind.
        key_data = np.asarray(jax.random.key_data(as_key(key)))[-2:]
        numbers, n_folds = prepare_folds(
            data, key_data, options["n_folds"], options["n_repeats"], None
        )
        folds = Folds(np.asarray(numbers), n_folds, METRICS[options["metric"]])
        require_a_score(data, folds)
        shared = Shared(data, options, keep, "a fold's held-out rows get a weight of 0")
        data, chosen = choose_methods({"method": method}, shared)
        (model := chosen["method"].sharing_x()).check(data)

    if jax.process_count() > 1:
        require_same_everywhere(of_data(data, as_key(key)) | {"n_permutations": count})
    rows, blocks = data.filled(), Blocks.of(data)
    if 2 * (movable := blocks.n_movable(data.outcome)) < (counted := np.count_nonzero(data.weight)):
        warn_caller(
            f"only {movable} of {counted} rows can get another outcome, so the test can miss a "
            "strong signal; where outcomes vary within row_groups, only groups of one size "
            "exchange them"
        )
    covariates = model.unpenalised(data.X.shape[1])
    if data.storage.is_sparse and covariates.any():
        rows = dataclasses.replace(rows, X=rows.X.with_every_entry(covariates))
    trial = _Trial(rows, model, blocks, covariates if covariates.any() else None, folds, key_data)
    found = drive(
        _score_shuffle,
        trial,
        np.arange(1 + count, dtype=np.uint32),
        model.member_bytes(data),
        budget,
        ("permutations", "shuffle", progress),
        reuse=model.settings() is not None,
        thorough=model.thorough and trial._replace(model=model.thorough),
    )
    result = PermutationTest(
        found["score"],
        found["status"],
        found["n_steps"],
        data.labels,
        method=model.account().kind or getattr(method, "__name__", "your function"),
        metric=folds.metric.name,
        _family=model.family,
        feature_names=data.schema.feature_names,
    )
    warn_of_problems(result, data, covariates, has_limit=model.has_own_limit)
    return result


class Blocks(NamedTuple):
    """Which rows may exchange outcomes. A block is a group of rows, or else one row.

    A block takes the outcomes of another of its kind, in a random order. Where each group has one
    outcome, all are of one kind. Otherwise only groups of one size are. So are only those that
    begin in one stratum.
    """

    block: Array  # (n,) of each row
    place: Array  # (n,) of each row within its block
    kind: Array  # (n,) of each block, as are the next two; numbers beyond the last are empty
    start: Array  # among the rows, sorted by block
    size: Array

    @classmethod
    def of(cls, data: Data) -> "Blocks":
        """A row without weight is a block of a kind of its own, so it stays as it is."""
        rows, counted = np.arange(n := len(data.y)), data.weight > 0
        group = rows if data.row_groups is None else data.row_groups
        _, first, block = np.unique(
            np.where(counted, group, n + rows), return_index=True, return_inverse=True
        )
        size = np.bincount(block, minlength=n)
        start = np.cumsum(size) - size
        place = np.argsort(np.argsort(block, kind="stable")) - start[block]
        codes, strata = data.outcome.codes(), data.outcome.strata
        kind = np.zeros(n) if np.all(codes == codes[first][block]) else size
        if strata is not None:
            pairs = np.stack([kind, np.pad(strata[first], (0, n - len(first)))])
            kind = np.unique(pairs, axis=1, return_inverse=True)[1].ravel()
        kind = np.where(np.isin(rows, block[counted]), kind, -1 - rows)
        return cls(*(field.astype(np.int32) for field in (block, place, kind, start, size)))

    def n_movable(self, outcome: Outcome) -> int:
        """The rows that can get another outcome than their own."""
        _, first, kind = np.unique(self.kind[self.block], return_index=True, return_inverse=True)
        codes = outcome.codes()
        return int(np.isin(kind, kind[codes != codes[first][kind]]).sum())

    def draw(self, key: jax.Array) -> jax.Array:
        """(n,) the row from which each takes its outcome."""
        of_blocks, of_rows = jax.random.bits(key, (2, len(self.block)), jnp.uint32)
        in_order, shuffled = jnp.argsort(self.kind), jnp.lexsort((of_blocks, self.kind))
        donor = jnp.zeros_like(shuffled).at[in_order].set(shuffled)[self.block]
        rows = jnp.lexsort((of_rows, self.block)).astype(jnp.int32)
        return rows[self.start[donor] + self.place % self.size[donor]]


class _Trial(NamedTuple):
    """What all the shuffles share."""

    data: Data
    model: Model
    blocks: Blocks
    covariates: Array | None  # (p,) a mask of the features that move with the outcome
    folds: Folds  # whose numbers only give a shape
    key_data: Array


def _score_shuffle(trial: _Trial, number: jax.Array) -> dict[str, jax.Array]:
    """Number 0 is the data as it is. All draw their folds from one key, as `fit_cv` would."""
    data, key = trial.data, jax.random.wrap_key_data(trial.key_data, impl="threefry2x32")
    # Folds take the key's first numbers, one for each repeat.
    source = trial.blocks.draw(jax.random.fold_in(key, ~number))
    source = jnp.where(number == 0, jnp.arange(len(source), dtype=source.dtype), source)
    data, X = data.with_outcome(data.outcome.take(source)), data.X
    if (moving := trial.covariates) is not None:
        is_sparse = data.storage.is_sparse
        X = X.shuffled(moving, source) if is_sparse else jnp.where(moving[None], X[source], X)
    data = dataclasses.replace(data, X=X)
    numbers = draw_folds(key, data, trial.folds.n_folds, len(trial.folds.numbers))
    folds = dataclasses.replace(trial.folds, numbers=numbers)
    return trial.model.cross_validate(data, folds, key)._asdict()
