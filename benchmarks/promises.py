"""The simulations of docs/inference.md and docs/selection.md. Each function makes one table."""

import functools

import numpy as np
from scipy import stats
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

import jaxsparse as js
from benchmarks import peers, problems
from benchmarks.harness import table
from benchmarks.problems import autoregressive, planted, rates, with_outcome
from jaxsparse._models.catalogue import METHODS
from paper.runs import Case
from tests.problems import standardise


def mean_and_error(values, form=".3f"):
    """With its Monte Carlo standard error."""
    values = np.asarray(values, float)
    return f"{values.mean():{form}} ± {values.std(ddof=1) / np.sqrt(len(values)):{form}}"


def chance(draws):
    """Rejections on pure noise. With repeated samples, only `row_groups` makes the test valid."""

    def rejections(seed):
        rng = np.random.default_rng([seed, 1])
        X, y = rng.normal(size=(60, 200)), rng.permutation(60) < 25
        patient = np.arange(60) // 3
        repeated = X[patient] + X / 2, y[:20][patient]
        options = {"key": seed, "n_permutations": 19, "n_folds": 5, "n_lambdas": 24}
        for data, groups in (((X, y), None), (repeated, patient), (repeated, None)):
            yield js.permutation_test(*data, row_groups=groups, **options).p_value <= 0.05

    names = (
        "60 x 200 noise",
        "20 patients, each sampled 3 times, with `row_groups`",
        "The same without `row_groups`, which is a misuse",
    )
    rows = zip(names, map(mean_and_error, draws.of("chance", rejections)), strict=True)
    return table(["`permutation_test` on", "Rejected at 0.05"], list(map(list, rows)))


def cases_and_controls(rng, n, coef, cases=0.5):
    """n rows of normal columns, with exactly this share of cases."""
    pool = rng.normal(size=(4 * n, len(coef)))
    ill, count = pool @ coef + rng.logistic(size=4 * n) > 0, round(cases * n)
    return np.vstack([pool[ill][:count], pool[~ill][: n - count]]), np.arange(n) < count


def twin_study(seed, n, p, effect, factor=np.inf, blind=False, **options):
    """Two lassos, each with a heavier penalty on one of two equally informative sets of features.

    On average over data sets they are equally good. A `blind` third sees only noise.
    """
    coef, first = np.zeros(p), np.arange(p) < p // 2
    coef[[0, 1, p // 2, p // 2 + 1]] = effect
    factors = {"one": np.where(first, 1, factor), "other": np.where(first, factor, 1)}
    factors |= {"blind": np.where(first & (coef == 0), 1, np.inf)} if blind else {}
    methods = {name: ("lasso", {"penalty_factor": own}) for name, own in factors.items()}
    X, y = cases_and_controls(np.random.default_rng([seed, 2]), n, coef)
    options |= {"n_splits": 40, "n_folds": 5, "n_repeats": 1, "n_lambdas": 24}
    return js.mccv(X, y, key=seed, methods=methods, **options), coef


def population_auc(chances, eta):
    """Of each row of `eta`, in a population whose members are positive with these chances."""
    positive = chances[np.argsort(eta, axis=1)]
    below = np.cumsum(1 - positive, axis=1) - (1 - positive) / 2
    auc = np.sum(positive * below, axis=1) / chances.sum() / (1 - chances).sum()
    return np.where(eta.any(axis=1), auc, 0.5)


def _of_twins(seed, **design):
    study, coef = twin_study(seed, **design)
    fresh = np.random.default_rng(0).normal(size=(4000, len(coef)))
    truth = population_auc(expit(fresh @ coef), study["one"].coef @ fresh.T).mean()
    p_values = [study.compare("one", name, "auc").p_value for name in study.methods[1:]]
    return *study["one"].interval("auc"), study["one"].auc.mean(), truth, *p_values


def _of_secom(seed):
    """All of the table is the population, and a data set is 100 of its rows."""
    X, y, _ = planted(np.random.default_rng(0), "secom", 3, 1.5, 0.15)
    rows, rest = train_test_split(np.arange(len(y)), train_size=100, stratify=y, random_state=seed)
    options = {"n_splits": 40, "n_folds": 5, "n_lambdas": 24}
    lasso = js.mccv(X[rows], y[rows], key=seed, methods="lasso", **options)["lasso"]
    truth = population_auc(y[rest] * 1.0, lasso.coef @ X[rest].T).mean()
    return *lasso.interval("auc"), lasso.auc.mean(), truth


def overlap(draws):
    twins, wide = functools.partial(functools.partial, _of_twins), {"n": 60, "p": 200}
    designs = {
        "60 x 200, one set each": twins(**wide, effect=1.5, blind=True),
        "60 x 200, both sets": twins(**wide, effect=1.5, factor=1.1),
        "60 x 200, one set each, effects of 3": twins(**wide, effect=3, blind=True),
        "60 x 200, one set each, the paper's protocol": twins(**wide, effect=1.5, protocol="paper"),
        "200 x 20, one set each": twins(n=200, p=20, effect=0.7, blind=True),
    }
    designs |= {"100 rows of secom, 15% cases": _of_secom} if problems.can_load("secom") else {}
    rows = []
    for name, measure in designs.items():
        low, high, mean, truth, *p_values = draws.of(f"overlap {name}", measure)
        covers = (low <= truth.mean()) & (truth.mean() <= high)
        width = np.mean(high - low) / 2 / np.quantile(np.abs(mean - truth.mean()), 0.95)
        rejects = [mean_and_error(p_value <= 0.05) for p_value in p_values]
        rows.append([name, mean_and_error(covers), f"{width:.2f}", *[*rejects, "", ""][:2]])
    header = ["Lassos on", "`interval` covers", "Its width, over the least that would"]
    return table([*header, "`compare` rejects equals", "Its power against noise"], rows)


def _simulated(effect, cases=0.5):
    def draw(rng):
        coef = effect * (np.arange(200) < 3)
        return *cases_and_controls(rng, 60, coef, cases), *cases_and_controls(rng, 900, coef, cases)

    return draw


def _divided(rng, X, y, train_size=0.7):
    classes, seed = y if y.dtype == bool else None, rng.integers(2**31)
    parts = train_test_split(X, y, train_size=train_size, stratify=classes, random_state=seed)
    return *parts[::2], *parts[1::2]


def _planted(name, *design, train_size=0.7):
    return lambda rng: _divided(rng, *planted(rng, name, *design)[:2], train_size)


def _labelled(name):
    X, y = problems.load(name)
    return lambda rng: _divided(rng, X, y == np.max(y))


def _rows(draws, part, designs, measure):
    def of_design(name, draw):
        found = draws.of(
            f"{part} {name}", lambda seed: measure(*draw(np.random.default_rng([seed, 4])), seed)
        )
        return [name, *map(mean_and_error, found)]

    return [of_design(*design) for design in designs.items()]


def held_out(draws):
    def measure(X, y, new_X, new_y, seed):
        cv = js.fit_cv(X, y, key=seed)
        chance = np.asarray(cv.predict(new_X), float)
        briers = cv.brier, np.mean((chance - new_y) ** 2)
        aucs = roc_auc_score(y, cv.held_out[0]), roc_auc_score(new_y, chance)
        return *briers, *aucs, np.min(cv.mean), cv.score, 2 * log_loss(new_y, chance)

    designs = {
        "60 x 200 noise": _simulated(0),
        "60 x 200, 3 true": _simulated(1),
        "60 x 200, 3 true, 20% cases": _simulated(1, 0.2),
    }
    for name in filter(problems.can_load, ["colon", "golub"]):
        designs[f"{name}, 2 planted"] = _planted(name, 2, 1.5, 0.5)
    header = ["`fit_cv` on", "`brier`", "On new rows", "AUC of `held_out`", "On new rows"]
    header += ["Least `mean` deviance", "`score`", "On new rows"]
    return table(header, _rows(draws, "held_out", designs, measure))


def rvm_classes(draws):
    """The errors of a real table's rows are over its splits, so are Monte Carlo's alone."""

    def measure(X, y, new_X, new_y, seed):
        models = js.fit_rvm(X, y, recalibrate=False), js.fit_rvm(X, y, key=seed)
        chances = (expit(np.asarray(model.linear_predictor(new_X), float)) for model in models)
        return [log_loss(new_y, chance) for chance in (np.full(len(new_y), y.mean()), *chances)]

    designs = {
        "60 x 200 noise": _simulated(0),
        "60 x 200 noise, 10% cases": _simulated(0, 0.1),
        "60 x 200, 3 true": _simulated(2),
    }
    designs |= {
        name: _labelled(name) for name in filter(problems.can_load, ["colon", "golub", "arcene"])
    }
    header = ["Log loss on new rows", "The base rate", "`recalibrate=False`", "`fit_rvm`"]
    return table(header, _rows(draws, "rvm_classes", designs, measure))


def rvm_quantities(draws):
    def measure(X, y, new_X, new_y, seed):
        found = []
        for recalibrate in (False, True):
            rvm = js.fit_rvm(X, y, family="gaussian", recalibrate=recalibrate, key=seed)
            reach = 1.96 * np.hypot(rvm.predict_std(new_X), rvm.noise_std)
            found += [rvm.noise_std, np.mean(np.abs(new_y - rvm.predict(new_X)) <= reach)]
        return *found, 1 / 1.5 <= rvm.noise_std <= 1.5

    def simulated(n_true):
        return lambda rng: _divided(
            rng, *with_outcome(rng, rng.normal(size=(560, 200)), n_true, 1)[:2], 60
        )

    designs = {f"60 x 200, {count} true": simulated(count) for count in (0, 3, 10)}
    for name in filter(problems.can_load, ["colon", "golub"]):
        designs[f"{name}, 3 planted"] = _planted(name, 3, 1)
    header = ["A true noise of 1, on", "`noise_std`, `recalibrate=False`", "95% intervals cover"]
    header += ["`noise_std`", "95% intervals cover", "Within a factor of 1.5"]
    return table(header, _rows(draws, "rvm_quantities", designs, measure))


def _family(y):
    return "binomial" if y.dtype == bool else "gaussian"


def _measure(draws, name, draw, measure):
    return draws.of(name, lambda seed: measure(*draw(np.random.default_rng([seed, 3])), seed))


def false_discoveries(draws):
    def ours(seed):
        X, y, true = problems.for_knockoffs(seed)
        return rates(js.select_features(X, y, key=seed).selected, true)

    def theirs(seed):
        X, y, true = problems.for_knockoffs(seed)
        return rates(np.array(peers.run("knockpy", X, y, fdr=problems.FDR)["selected"], int), true)

    methods = {"select_features": ours} | (
        {"knockpy": theirs} if peers.installed("knockpy") else {}
    )
    rows = [[name, *map(mean_and_error, draws.of(name, own))] for name, own in methods.items()]
    return table(["500 x 1000, two classes", "FDR", "Power"], rows)


def least_squares_selects(X, y):
    """By t-tests, and Benjamini and Hochberg's rule."""
    X, y, degrees = X - X.mean(axis=0), y - y.mean(), len(y) - X.shape[1] - 1
    inverse = np.linalg.inv(X.T @ X)
    coef = inverse @ X.T @ y
    t = coef / np.sqrt(np.diag(inverse) * np.sum((y - X @ coef) ** 2) / degrees)
    return stats.false_discovery_control(2 * stats.t.sf(np.abs(t), degrees)) <= problems.FDR


def _discoveries(draws, designs):
    def measure(X, y, true, seed):
        found = js.select_features(X, y, key=seed, family=_family(y), n_repeats=1)
        has_peer = y.dtype != bool and len(X) > 2 * X.shape[1]
        peer = rates(least_squares_selects(X, y), true)[1] if has_peer else np.nan
        return *rates(found.selected, true), peer, true.any()

    rows = []
    for name, draw in designs.items():
        fdr, power, peer, has_true = _measure(draws, f"select_features {name}", draw, measure)
        cells = (mean_and_error(own) * bool(has_true[0] and own[0] >= 0) for own in (power, peer))
        rows.append([name, mean_and_error(fdr), *cells])
    return table(["`select_features` on", "FDR", "Power", "That of least squares"], rows)


def _on_real_columns(*designs):
    def name(table, n_true, _effect, cases):
        outcome = "a quantity" if cases is None else f"{cases:.0%} cases"
        return f"{table}, {n_true} planted, {outcome}"

    return {
        name(*design): functools.partial(lambda design, rng: planted(rng, *design), design)
        for design in designs
        if problems.can_load(design[0])
    }


def other_designs(draws):
    return _discoveries(draws, problems.OTHER_DESIGNS)


def real_columns(draws):
    return _discoveries(draws, _on_real_columns(*problems.PLANTED))


def forward(draws):
    def measure(X, y, true, seed):
        shuffled = np.random.default_rng(seed).permutation(y)
        noise, signal = (js.fit_forward(X, own, family=_family(y)) for own in (shuffled, y))
        return noise.n_nonzero > 0, rates(np.asarray(signal.coef) != 0, true)[1]

    designs = {
        "60 x 200, 3 true, a quantity": lambda rng: with_outcome(
            rng, rng.normal(size=(60, 200)), 3, 1
        ),
        "60 x 200, 2 true, two classes": lambda rng: with_outcome(
            rng, rng.normal(size=(60, 200)), 2, 2, "binomial"
        ),
        "400 x 100, 0/1 columns, 5% cases": lambda rng: problems.rare_class(rng, -4.5),
    } | _on_real_columns(*problems.PLANTED)
    rows = [
        [name, *map(mean_and_error, _measure(draws, f"forward {name}", draw, measure))]
        for name, draw in designs.items()
    ]
    return table(["`fit_forward` on", "Selects anything once shuffled", "Power"], rows)


def forward_misspecified(draws):
    def selects(X, seed):
        rng = np.random.default_rng([seed, 4])
        for draw in problems.MISSPECIFIED.values():
            yield js.fit_forward(X, **draw(rng, len(X))).n_nonzero > 0

    rows = []
    for name in filter(problems.can_load, ("colon", "golub", "secom", "dexter")):
        measure = functools.partial(selects, problems.real_columns(name)[0])
        rows.append([name, *map(mean_and_error, draws.of(f"misspecified {name}", measure))])
    return table(["`fit_forward` selects anything on", *problems.MISSPECIFIED], rows)


def stability(draws):
    def measure(X, y, true, seed):
        selected = np.asarray(js.stability_selection(X, y, key=seed).selected)
        return np.sum(selected & ~true), rates(selected, true)[1]

    rows = [
        [name, *map(mean_and_error, _measure(draws, f"stability {name}", draw, measure))]
        for name, draw in _on_real_columns(("colon", 2, 3, 0.2), ("golub", 2, 3, 0.5)).items()
    ]
    header = ["`stability_selection` on", "False selections", "Power"]
    return table(header, rows)


def classes(rng, effects, shares=(0.4, 0.35, 0.25)):
    """Each row of (true, n) `effects` moves one class. The rarest has three rows at least."""
    logits = np.log(shares) + rng.gumbel(size=(effects.shape[1], len(shares)))
    for number, effect in enumerate(effects):
        logits[:, number % len(shares)] += effect
    y = logits.argmax(axis=1)
    y[rng.choice(len(y), 3 * len(shares), replace=False)] = np.arange(3 * len(shares)) // 3
    return {"y": y, "family": "multinomial"}


def times(rng, effects, events=0.7, level=0.0, strata=None):
    time = rng.exponential(np.exp(-effects.sum(axis=0) - level))
    end = np.quantile(time, events)
    return {"y": js.Survival(time.clip(max=end), time < end, strata=strata), "family": "cox"}


def _with_effects(rng, X, n_true, effect, outcome, among=None):
    true = rng.choice(X.shape[1] if among is None else among, n_true, replace=False)
    effects = standardise(X[:, true]).T * rng.choice([-effect, effect], (n_true, 1))
    return X, outcome(rng, effects), np.isin(np.arange(X.shape[1]), true)


def _in_strata(rng, n, p, size, n_true, effect):
    """Both the features and the baseline hazard differ by stratum."""
    strata = np.arange(n) // size
    level = rng.normal(size=n // size)[strata]
    X = rng.normal(size=(n, p)) + level[:, None] * rng.normal(size=p)
    return _with_effects(
        rng, X, n_true, effect, functools.partial(times, level=level, strata=strata)
    )


def _real(rng, name, n_true, effect, outcome):
    X, varied = problems.real_columns(name)
    return _with_effects(rng, X, n_true, effect, outcome, varied)


NOISE = {
    "Three classes": lambda rng: _with_effects(rng, rng.normal(size=(60, 200)), 0, 0, classes),
    "Survival": lambda rng: _with_effects(rng, rng.normal(size=(60, 200)), 0, 0, times),
    "Survival, in two strata that differ": lambda rng: _in_strata(rng, 60, 200, 30, 0, 0),
}
SIGNAL = {
    "200 x 200, AR(0.5), three classes, 6 true": lambda rng: _with_effects(
        rng, autoregressive(rng, 200, 200, 0.5), 6, 1.2, classes
    ),
    "200 x 200, AR(0.5), survival, 6 true": lambda rng: _with_effects(
        rng, autoregressive(rng, 200, 200, 0.5), 6, 0.5, times
    ),
    "200 x 200, survival with 10% events, 2 true": lambda rng: _with_effects(
        rng, autoregressive(rng, 200, 200, 0.5), 2, 1, functools.partial(times, events=0.1)
    ),
    "200 x 200, survival in 50 strata that differ, 6 true": lambda rng: _in_strata(
        rng, 200, 200, 4, 6, 1
    ),
}
ON_COLON = {
    "colon, three classes of which one is rare, 2 planted": lambda rng: _real(
        rng, "colon", 2, 3, functools.partial(classes, shares=(0.5, 0.45, 0.05))
    ),
    "colon, survival, 2 planted": lambda rng: _real(rng, "colon", 2, 1.5, times),
}


def joint_chance(draws):
    def rejections(draw, seed):
        X, outcome, _ = draw(np.random.default_rng([seed, 5]))
        few = {"key": seed, "n_permutations": 19, "n_folds": 5, "n_lambdas": 24}
        rejects = js.permutation_test(X, **outcome, **few).p_value <= 0.05
        return rejects, js.fit_forward(X, **outcome).n_nonzero > 0

    rows = [
        [name, *map(mean_and_error, draws.of(name, functools.partial(rejections, draw)))]
        for name, draw in NOISE.items()
    ]
    return table(["60 x 200 noise", "`permutation_test` rejects", "`fit_forward` selects"], rows)


def joint_discoveries(draws):
    def measure(draw, seed):
        X, outcome, true = draw(np.random.default_rng([seed, 6]))
        return rates(js.select_features(X, **outcome, key=seed, n_repeats=1).selected, true)

    rows = [
        [name, *map(mean_and_error, draws.of(name, functools.partial(measure, draw)))]
        for name, draw in (SIGNAL | (ON_COLON if problems.can_load("colon") else {})).items()
    ]
    return table(["`select_features` on", "FDR", "Power"], rows)


def methods(_draws):
    """Designs (a) to (d): 20 draws of the true coefficients, with one split of 200 rows each."""
    chosen = {name: name for name in METHODS} | {
        "forward, EBIC": ("forward", {"criterion": "ebic"})
    }
    options = {"methods": chosen, "n_samples": 200, "n_splits": 1, "n_repeats": 1, "n_lambdas": 50}
    options |= {"metric": "deviance", "lambda_min_ratio": 0.01}
    chosen["mcp, gamma 15"] = ("mcp", {"gamma": 15})
    chosen["ridge"] = ("ridge", {"lambda_min_ratio": 1e-5})
    studies = {
        letter: [
            js.mccv(X, y, protocol="paper", true_coef=coef, key=1000 + number, **options)
            for number, (X, y, coef) in enumerate(Case(letter, 100, 200).pools(20))
        ]
        for letter in "abcd"
    }

    def mean(method, field, letters):
        return np.nanmean([getattr(s[method], field) for c in letters for s in studies[c]])

    def cell(method, letter):
        fields = ("mce", "support_sensitivity", "support_precision")
        return " / ".join(f"{mean(method, field, letter):.2f}" for field in fields)

    rows = [
        [
            method,
            *(cell(method, letter) for letter in "abcd"),
            f"{mean(method, 'n_selected', 'abcd'):.0f}",
            f"{mean(method, 'converged', 'abcd'):.0%}",
        ]
        for method in chosen
    ]
    header = ["Method", "(a)", "(b)", "(c)", "(d)", "Selected", "Converged"]
    return table(header, rows)


def strong_signal(rng, n, p, n_true, size):
    X = rng.normal(size=(n, p))
    return X, size * X[:, :n_true].sum(axis=1)


def sparsity(_draws):
    """Recovery by the lasso at its best lambda, with 200 rows of 1000 independent features."""
    rng, rows = np.random.default_rng(0), []
    for n_true in (3, 6, 9, 14, 20, 29, 58):
        cells = []
        for family in ("gaussian", "binomial"):
            found = []
            for _ in range(40):
                X, eta = strong_signal(rng, 200, 1000, n_true, 2)
                y = (
                    eta + rng.normal(size=200)
                    if family == "gaussian"
                    else eta + rng.logistic(size=200) > 0
                )
                selected = np.asarray(js.fit_path(X, y, family=family).coef) != 0
                within = selected[selected.sum(axis=1) <= n_true, :n_true]
                found.append(within.mean(axis=1).max())
            cells += [f"{np.mean(found):.2f}", f"{np.mean(np.equal(found, 1)):.0%}"]
        rows.append([n_true, f"{n_true * np.log(1000) / 200:.2f}", *cells])
    header = ["s", "s log(p) / n", "Gaussian: found", "exact", "Binomial: found", "exact"]
    return table(header, rows)


def stability_bound(draws):
    """200 rows of 200 independent features, of which 5 have a coefficient of 1.5."""
    rng, false, found = np.random.default_rng(0), [], []
    for key in range(draws.count):
        X, eta = strong_signal(rng, 200, 200, 5, 1.5)
        result = js.stability_selection(X, eta + rng.logistic(size=200) > 0, key=key)
        false.append(int(result.selected[5:].sum()))
        found.append(np.mean(np.asarray(result.selected[:5])))
    row = [f"{np.mean(false):.2f}", f"{result.false_bound:.2f}", f"{np.mean(found):.1%}"]
    return table(["False selections", "Their bound", "True features found"], [row])


INFERENCE = (
    *(chance, overlap, held_out, rvm_classes, rvm_quantities, false_discoveries, other_designs),
    *(real_columns, forward, forward_misspecified, stability, joint_chance, joint_discoveries),
)
SELECTION = (methods, sparsity, stability_bound)
