"""`permutation_test`: could chance alone have scored so well?"""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxsparse._api.batches import require_concrete, run_members, sharing_x
from jaxsparse._api.catalogue import Context, choose_methods
from jaxsparse._api.entry import takes_rows
from jaxsparse._api.study_arguments import prepare_rows
from jaxsparse._families.metrics import METRICS
from jaxsparse._inputs.checks import as_count, as_key
from jaxsparse._inputs.spelling import warn_caller
from jaxsparse._inputs.unpenalised import blank_references
from jaxsparse._resampling.cv import check_metric, require_a_score
from jaxsparse._resampling.fingerprint import of_data, require_same_everywhere
from jaxsparse._resampling.folds import Folds, prepare_folds
from jaxsparse._resampling.methods import RVM, Forward, Penalised
from jaxsparse._resampling.permutation import Blocks, Trial, score_shuffle
from jaxsparse._resampling.splits import Splits
from jaxsparse._results.permutation import PermutationTest
from jaxsparse._results.report import warn_of_problems
from jaxsparse._runtime import cluster
from jaxsparse._runtime.policy import as_budget


@takes_rows
def permutation_test(
    X: Any,
    y: Any,
    *,
    key: Any = 0,
    method: Any = "lasso",
    n_permutations: int = 1000,
    metric: str = "deviance",
    n_folds: int = 10,
    n_repeats: int = 1,
    family: str = "binomial",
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
        method: One of `mccv`'s: a name, a `(name, options)` pair, or a function that takes
            `sample_weight`.
        n_permutations: The number of shuffles. The least p-value is `1 / (1 + n_permutations)`.
        metric: As in `fit_cv`.
        n_folds: As in `fit_cv`.
        n_repeats: As in `fit_cv`.
        family: "binomial", "gaussian" or "poisson".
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
        if refused := options.keys() & {"penalty", "max_features", "rvm_max_features"}:
            raise ValueError(
                f"permutation_test takes no {min(refused)}; say it in method, as in "
                "method='mcp' or method=('rvm', {'max_features': 20})"
            )
        count, budget = as_count("n_permutations", n_permutations, 1), as_budget(memory_budget)
        data, checked = prepare_rows(X, y, family, row_groups, options)
        check_metric(metric, data)
        # One generator, so that the shuffles' program serves a key of any kind.
        key_data = np.asarray(jax.random.key_data(as_key(key)))[-2:]
        numbers, n_folds = prepare_folds(data, key_data, n_folds, n_repeats, None)
        folds = Folds(np.asarray(numbers), n_folds, METRICS[metric])
        require_a_score(data, folds)

        fit_intercept, (n, p) = bool(checked.fit_intercept), data.X.shape
        data, kept = blank_references(data, keep, fit_intercept)
        every_row = Splits(np.ones((1, n), bool), np.zeros((1, n), bool), key_data[None], (n, 0))
        options |= {"n_folds": n_folds, "n_repeats": n_repeats, "metric": metric}
        options |= {"lambdas": lambdas, "n_lambdas": n_lambdas, "rvm_max_features": None}
        options["lambda_min_ratio"] = lambda_min_ratio
        why_weights = "a fold's held-out rows get a weight of 0"
        context = Context(
            data, checked.family, fit_intercept, kept, every_row, options, why_weights
        )
        chosen = choose_methods({"method": method}, context)["method"]

    covariates = np.isin(np.arange(p), kept)
    if isinstance(chosen, Penalised) and chosen.options.penalty_factor is not None:
        covariates |= chosen.options.penalty_factor == 0
    if isinstance(chosen, Penalised | RVM | Forward):
        chosen = dataclasses.replace(chosen, options=sharing_x(chosen.options))  # type: ignore[arg-type]
    if jax.process_count() > 1:
        require_same_everywhere(of_data(data, as_key(key)) | {"n_permutations": count})
    rows, blocks = dataclasses.replace(data.nameless(), gaps=None), Blocks.of(data)
    if 2 * (movable := blocks.n_movable(data.y)) < (counted := np.count_nonzero(data.weight)):
        warn_caller(
            f"only {movable} of {counted} rows can get another outcome, so the test can miss a "
            "strong signal; where outcomes vary within row_groups, only groups of one size "
            "exchange them"
        )
    trial = Trial(rows, chosen, blocks, covariates if covariates.any() else None, folds, key_data)
    found = run_members(
        score_shuffle,
        trial,
        np.arange(1 + count, dtype=np.uint32),
        chosen.fit_bytes(n, p) + 3 * data.X.nbytes,
        budget,
        ("permutations", "shuffle", progress),
        reuse=chosen.settings() is not None,
        thorough=chosen.thorough and trial._replace(method=chosen.thorough),
    )
    result = PermutationTest(
        found["score"],
        found["status"],
        found["n_steps"],
        data.labels,
        method=chosen.account().kind or getattr(method, "__name__", "your function"),
        metric=metric,
        family=family,
        feature_names=data.schema.feature_names,
    )
    warn_of_problems(result, data, ~covariates, has_limit=chosen.has_own_limit)
    return result
