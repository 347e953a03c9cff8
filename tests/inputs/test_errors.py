"""Bad input gets an error that names the argument and the cause."""

import jax
import numpy as np
import pytest
import scipy.sparse

import jaxsparse as js
from tests.problems import make
from tests.solvers import each_solver

X, y = make("tall")


def with_value(array, index, value):
    changed = np.array(array, type(value) if isinstance(value, float) else object)
    changed[index] = value
    return changed


def fit_glm(X, y, **options):
    return js.fit_glm(X, y, options.pop("lam", 0.1), **options)


def raises(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(**{"X": X, "y": y} | arguments)


def fit_constrained(X, y, **options):
    return js.fit_constrained(X, y, options.pop("t", 1.0), **options)


FITS = [js.fit_path, fit_glm, fit_constrained, js.fit_cv, js.fit_rvm, js.fit_forward]


@pytest.mark.parametrize("function", [*FITS, js.mccv, js.stability_selection, js.tune_penalty])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": with_value(X, (3, 2), np.nan)}, "X must be finite.*row 3, column 2"),
        ({"X": with_value(X, (0, 7), np.inf)}, "X must be finite.*row 0, column 7"),
        ({"X": with_value(X, (4, 1), 1e300)}, "X must be within the range of float32.*row 4"),
        ({"X": with_value(X, (4, 1), "n/a")}, "X must be .*numbers.*n/a"),
        ({"X": np.ma.masked_greater(X, 5)}, "X must be finite"),
        ({"X": X + 0j}, "X must hold real numbers"),
        ({"X": scipy.sparse.coo_array((10**6, 251)), "missing": "median"}, "limit of 250,000,000"),
        ({"X": X[:, 0]}, "X must have two dimensions"),
        ({"X": X[:0], "y": y[:0]}, "X has no rows"),
        ({"X": X[:, :0]}, "X has no columns"),
        ({"X": np.broadcast_to(0.0, (10**6, 10**6))}, "needs about .* GiB"),
        ({"y": y[1:]}, r"y must have shape \(120,\)"),
        ({"y": with_value(y, 9, np.nan)}, r"y\[9\] is nan"),
        ({"y": with_value(y.astype(str), 9, None)}, r"missing labels.*y\[9\]"),
        ({"y": np.ones(120)}, "only one class"),
        ({"y": np.arange(120) % 3}, "3 distinct values"),
        ({"sample_weight": y}, "only one class"),
        ({"positive_class": 2}, "positive_class is 2"),
        ({"sample_weight": with_value(y + 1, 4, -1.0)}, r"non-negative.*sample_weight\[4\]"),
        ({"sample_weight": 0 * y}, "sample_weight is zero"),
        ({"offset": with_value(y, 2, np.inf)}, r"offset\[2\] is inf"),
        ({"sample_weight": np.full(120, 1e37)}, "sample_weight sums to .* rescale"),
        ({"sample_weight": np.full(120, 1e-80)}, "sample_weight sums to .* rescale"),
        ({"fit_intercept": "False"}, "fit_intercept must be True or False"),
        ({"family": "gamma"}, "unknown family 'gamma'.*'binomial'"),
        ({"family": "poisson", "y": y - 1}, r"non-negative under family='poisson'.*y\[\d+\] is -1"),
        ({"family": "poisson", "y": 0 * y}, "y is 0 on every row"),
        ({"missing": "mean"}, "unknown missing.*'drop', 'median'"),
        ({"tol": 0}, "tol must be positive"),
        ({"max_steps": 0.5}, "max_steps must be a whole number"),
    ],
)
def test_bad_data(function, arguments, message):
    raises(function, arguments, message)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (fit_glm, {"lam": -1}, "lam must be finite and non-negative"),
        (fit_glm, {"lam": [1, 2]}, "lam must be a single number"),
        (js.fit_path, {"lambdas": [1, -1]}, r"lambdas\[1\] is -1"),
        (js.fit_path, {"lambdas": []}, "lambdas must be a non-empty vector"),
        (js.fit_path, {"n_lambdas": 10**12}, "GiB.*lower n_lambdas"),
        (js.fit_path, {"lambda_min_ratio": 0}, "lambda_min_ratio"),
        (js.fit_path, {"l1_ratio": 1.5}, r"l1_ratio must be within \[0, 1\]"),
        (js.fit_path, {"penalty_factor": -np.ones(8)}, "penalty_factor must be non-negative"),
        (js.fit_path, {"penalty_factor": np.ones(7)}, r"penalty_factor must have shape \(8,\)"),
        (js.fit_path, {"lower": 0.1}, "lower .* include 0"),
        (js.fit_path, {"upper": -0.1}, "upper .* include 0"),
        (js.fit_rvm, {"method": "em"}, "unknown method.*'sequential'"),
        (js.fit_cv, {"metric": "f1"}, "unknown metric.*'deviance', 'mce', 'auc', 'mse'"),
        (js.fit_cv, {"metric": "auc", "family": "gaussian"}, "needs family='binomial'"),
        (js.fit_cv, {"metric": "auc", "n_folds": 120}, "undefined.*metric='deviance'"),
        (js.fit_cv, {"n_folds": 121}, "only 120 rows"),
        (js.fit_cv, {"y": np.arange(120) == 0}, "only one row of class 1"),
        (js.fit_cv, {"y": y / 2}, "not a proportion"),
        (js.fit_cv, {"folds": np.arange(120) % 11}, r"range\(n_folds\)"),
        (js.fit_cv, {"folds": y}, "no row of class 0 to train on"),
        (js.fit_cv, {"folds": np.arange(120) % 5, "n_repeats": 3}, "folds holds 1 repeats"),
        (js.fit_cv, {"key": 2**40}, "32 bits"),
        (js.fit_cv, {"key": np.random.default_rng(0)}, "key must be one JAX key"),
        (js.fit_cv, {"lambda_min_ratio": 1e-50}, "once rounded to float32"),
        (js.fit_cv, {"key": 0.5}, "key must be"),
        (js.mccv, {"methods": ["svm"]}, "unknown method 'svm'.*'lasso', .*'rvm'"),
        (js.mccv, {"y": np.arange(120) < 2}, "too few rows of class 1"),
        (js.mccv, {"y": np.arange(120) < 5, "balance": True}, "only 8 training rows"),
        (js.mccv, {"train_fraction": 1}, "train_fraction"),
        (js.mccv, {"n_splits": 10**13}, "GiB.*lower n_splits"),
        (js.mccv, {"true_coef": np.ones(3)}, "true_coef"),
        (js.mccv, {"methods": {"a": ("rvm", {"gamma": 1})}}, "unknown option of 'rvm'.*'tol'"),
        (js.mccv, {"methods": {"a": 3}}, "a method's name, a .* pair, a fit or a function"),
        (js.mccv, {"methods": {"a": lambda X, y: 0}}, r"\(coef, intercept\)"),
        (js.mccv, {"methods": {"a": lambda X, y: 0}, "keep": [1]}, "must take keep="),
        (js.mccv, {"keep": ["age"]}, "keep holds 'age'"),
        (js.mccv, {"row_groups": y}, "under two groups of class"),
        (js.mccv, {"row_groups": np.arange(120) % 6}, "only 4 training row_groups"),
        (js.mccv, {"splits": (y < 2, y < 1)}, "row .* on both sides of split 0"),
        (js.mccv, {"splits": (np.arange(80), np.arange(40))}, "boolean masks"),
        (js.mccv, {"family": "gaussian", "balance": True}, "balance applies only to classes"),
        (js.mccv, {"memory_budget": 1000}, "needs about .* bytes.*memory_budget is 1,000 bytes"),
        (js.fit_path, {"penalty": "l0"}, "unknown penalty.*'scad'"),
        (js.fit_path, {"penalty": "scad", "gamma": 2}, "gamma must be above 2"),
        (js.fit_path, {"gamma": 2}, "gamma applies only to"),
        (fit_constrained, {"t": -1}, "t must be non-negative"),
        (js.fit_forward, {"threshold": 0}, "threshold must be above 0"),
        (js.fit_forward, {"criterion": "cp"}, "unknown criterion.*'ebic'"),
        (js.fit_forward, {"sample_weight": np.full(120, 1 / 120)}, "weights as counts"),
        (js.fit_forward, {"keep": [0, 0, 1, 0, 0, 0, 0, 1]}, "if it is a mask, make it boolean"),
        (js.fit_cv, {"family": "poisson", "y": np.eye(120)[3]}, "one row with a count above 0"),
        (js.mccv, {"penalty": "scad"}, "name it in methods"),
        (js.mccv, {"gamma": 3}, "gamma applies only to"),
        (js.stability_selection, {"max_false": 0.01}, "max_false must be at least 0.25"),
        (js.fit_rvm, {"noise_std": 1}, "noise_std applies only to"),
        (js.stability_selection, {"threshold": 0.5}, "threshold must be in"),
    ],
)
def test_bad_options(function, arguments, message):
    raises(function, arguments, message)


@each_solver(quick=2, jit=False, named=True)
def test_traced_bad_input_is_a_status(solver, name):
    good = {"X": X, "y": y, "sample_weight": 1 + 0 * y, "offset": 0 * y, "tol": 1e-4}
    faults = [
        *({key: with_value(good[key], 3, v)} for key in list(good)[:4] for v in (np.nan, np.inf)),
        {"y": 0 * y},
        {"y": np.arange(120.0) % 3},
        {"sample_weight": y},
        {"sample_weight": 0 * y},
        {"sample_weight": with_value(1 + y, 4, -1.0)},
        {"tol": 0.0},
    ]
    if name in ("lasso", "relaxed", "adaptive", "scad", "mcp"):
        good |= {"lam": 0.1, "l1_ratio": 1.0, "penalty_factor": 1.0, "lower": -9.0, "upper": 9.0}
        faults += [{"lam": -1.0}, {"lam": np.nan}, {"l1_ratio": 1.5}, {"penalty_factor": -1.0}]
        faults += [{"lower": 0.1}, {"upper": -0.1}]
    fit = jax.jit(solver)
    assert fit(**good).converged
    for fault in faults:
        found = fit(**good | fault)
        assert found.status == js.Status.INVALID_INPUT.value, fault
        assert np.isnan(found.coef).all(), fault


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["X", "y", "offset", "lambdas"])
def test_a_value_too_large_for_float32_is_shown_as_it_is(name):
    arguments = {"X": X, "y": y, "offset": 0 * y, "lambdas": np.ones(5)}
    arguments[name] = with_value(arguments[name], 3, 1e39)
    with pytest.raises(ValueError, match=rf"{name} must be within the range of float32.* 1e\+39"):
        js.fit_path(**arguments, family="gaussian" if name == "y" else "binomial")


def test_prediction_and_lam_name_a_value_too_large_too():
    with pytest.raises(ValueError, match=r"rounded to float32, but it is 1e\+39"):
        js.fit_glm(X, y, 1e39)
    with pytest.raises(ValueError, match=r"range of float32.*X\[3, 0\] is 1e\+39"):
        js.fit_glm(X, y, 0.03).predict(with_value(X, (3, 0), 1e39))


def test_dropping_rows_is_not_offered_where_none_would_be_left():
    gaps = np.where(np.arange(120)[:, None] % 8 == np.arange(8), np.nan, X)
    with pytest.raises(ValueError, match="missing='median'") as error:
        js.fit_path(gaps, y)
    assert "'drop'" not in str(error.value)


@pytest.mark.parametrize(
    ("family", "outcome", "how"),
    [
        ("binomial", y, "separates the classes"),
        ("poisson", y, "separates counts of 0"),
        ("multinomial", y * (1 + np.arange(120) % 2), "separates a class"),
        ("cox", js.Survival(np.arange(120), y), "puts every event at one end"),
    ],
)
def test_separation_names_its_column(family, outcome, how):
    marked = np.c_[X[:, :7], (y == 0) & (np.arange(120) % 5 == 0)]
    with pytest.warns(js.ConvergenceWarning, match=f"Column 'x7' {how}") as caught:
        js.fit_glm(marked, outcome, 0.03, family=family, keep=[0, 7])
    assert family != "cox" or "class" not in str(caught[0].message)


@pytest.mark.parametrize("function", [js.fit_path, js.fit_rvm, js.fit_forward, js.fit_cv])
def test_a_size_that_was_asked_for_is_no_failure(function, recwarn):
    summary = function(X, y, max_features=1 if function is js.fit_forward else 2).summary()
    assert "reached max_features" in summary and "not converge" not in summary
    assert not recwarn
