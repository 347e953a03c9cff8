"""Add a file of each kind for a new format version: `python -m tests.saved.make`.

Files of released versions are never made again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import jaxsparse as js
from jaxsparse._saving import VERSION
from tests.problems import make, make_classes, make_outcomes, make_survival

HERE = Path(__file__).parent
X, y = make("tall")
FRAME = pd.DataFrame(X[:, :7], columns=list("abcdefg")).assign(h=np.where(X[:, 7] > 0, "ja", "nö"))
FRAME.iloc[0, 0] = np.nan
LABELS = np.where(y == 1, "ill", "healthy")
STUDY = {"methods": "rvm", "n_splits": 3}


def observed(result):
    """What a user can read from a result, as JSON."""
    model = getattr(result, "best", getattr(result, "fit", getattr(result, "model", result)))
    seen = {"frame": result.to_frame().to_json(double_precision=6)}
    if hasattr(model, "predict"):
        seen["predictions"] = np.asarray(model.predict(FRAME[:3])).tolist()
    if hasattr(model, "survival") and model.family == "cox":
        curves = model.survival(FRAME[:3], [2, 9], strata=["ja", "nö", "ja"])
        seen["survival"] = np.asarray(curves).tolist()
    if hasattr(model, "predict_std"):
        seen["std"] = np.asarray(model.predict_std(FRAME[:3])).tolist()
    return seen | {"classes": list(getattr(model, "classes", None) or ())}


if __name__ == "__main__":
    folder, data, filled = HERE / f"v{VERSION}", (FRAME, LABELS), {"missing": "median"}
    folder.mkdir()
    study = js.mccv(*data, true_coef=np.arange(8) < 4, keep=["b"], **STUDY, **filled)
    subsets = js.fit_subsets_cv(*data, max_features=4, keep=["b"], n_folds=3, **filled)
    results = [
        js.fit_glm(*data, 0.03, penalty="mcp", **filled),
        js.fit_path(*data, n_lambdas=3, feature_groups=list("xxyyyzzz"), **filled),
        js.fit_cv(*data, n_lambdas=6, n_folds=3, row_groups=np.arange(120) // 2, **filled),
        js.fit_rvm(FRAME, make("tall", "gaussian")[1], family="gaussian", **filled),
        js.fit_forward(*data, **filled),
        subsets.path,
        subsets.best_1se,
        subsets,
        js.calibrate(js.fit_rvm(*data, **filled), *data, n_repeats=1),
        js.permutation_test(*data, method="rvm", n_permutations=3, **filled),
        js.select_features(*data, **filled),
        js.tune_penalty(*data, n_steps=2, **filled),
        js.stability_selection(*data, n_pairs=4, **filled),
        study,
        study["rvm"],
        js.learning_curve(*data, [40], **STUDY, **filled),
        js.evaluate(js.fit_rvm(FRAME[:60], LABELS[:60], **filled), FRAME[60:], LABELS[60:]),
        js.analyze(*data, keep=["h"], n_repeats=1, **filled),
    ]
    kinds = np.array(["liver", "colon", "lung"])[make_classes("tall")[1]]
    *spells, strata = make_survival("tall", late=True)[1]
    times = js.Survival(*spells, np.array(["ja", "nö"])[strata])
    outcomes = pd.DataFrame(make_outcomes("tall")[1], columns=list("uvw"))
    short = {"n_lambdas": 6, "n_folds": 3} | filled
    named = {type(result).__name__: result for result in results} | {
        "CVFit-multinomial": js.fit_cv(FRAME, kinds, family="multinomial", grouped=True, **short),
        "RVMFit-multinomial": js.fit_rvm(FRAME, kinds, family="multinomial", **filled),
        "CVFit-cox": js.fit_cv(FRAME, times, family="cox", ties="breslow", **short),
        "Study-cox": js.mccv(FRAME, times, family="cox", n_splits=2, n_repeats=1, **short),
        "RVMFit-recalibrated": js.fit_rvm(FRAME[:36], y[:36], family="gaussian", **filled),
        "CVFit-ordered": js.fit_cv(
            *data, order=np.arange(120), l1_ratio=[0.5, 1], screen=4, **short
        ),
        "Discoveries-groups": js.select_features(*data, feature_groups=list("xxyyyzzz"), **filled),
        "Analysis-cox": js.analyze(FRAME, times, keep=["b"], n_repeats=1, **filled),
        "Analysis-few": js.analyze(FRAME[:12], kinds[:12], **filled),
        "CVFit-outcomes": js.fit_cv(FRAME, outcomes, family="gaussian", **short),
        "GLMFit-gamma": js.fit_glm(
            FRAME, np.exp(outcomes.u / 3), 0.03, family=js.Gamma(), **filled
        ),
        "Study-huber": js.mccv(FRAME, outcomes.u, family=js.Huber(1.5), n_splits=2, **short),
        "PathFit-slope": js.fit_path(*data, penalty="slope", n_lambdas=3, **filled),
    }
    for name, result in named.items():
        js.save(result, folder / f"{name}.npz")
    expected = {name: observed(result) for name, result in named.items()}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    options = {"protocol": "paper", "n_splits": 2, "n_folds": 4, "n_repeats": 3, "n_lambdas": 20}
    js.mccv(X, y, methods=["lasso", "forward", "rvm"], checkpoint=folder / "checkpoint", **options)
