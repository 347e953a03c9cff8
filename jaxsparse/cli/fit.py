"""`jaxsparse fit`: one model, printed and saved."""

import argparse
import json
from typing import Any

import numpy as np

from jaxsparse._core.report import ranked
from jaxsparse.cli.inputs import (
    checked_seed,
    kept_features,
    model_arguments,
    progress,
    read_training,
    require_writable,
)
from jaxsparse.data.tables import features_and_outcome
from jaxsparse.glm.results import GLMFit
from jaxsparse.models import Model
from jaxsparse.rvm.fit import fit_rvm
from jaxsparse.saving import save
from jaxsparse.selection.cv import fit_cv


def run(options: argparse.Namespace) -> None:
    """Fit, save if asked, and print every selected feature."""
    key = checked_seed(options)
    if options.method == "rvm" and (options.one_se or options.lambda_min_ratio is not None):
        raise ValueError("--one-se and --lambda-min-ratio apply only to the lasso")
    table = read_training(options)
    X, y = features_and_outcome(table, options.target, options.drop, options.categorical)
    require_writable(options.out, options.data)
    shared = model_arguments(options, X, y)
    shared["keep"] = kept_features(options, X)
    model: Model
    if options.method == "rvm":
        model = fit_rvm(X, y, **shared)
        lines, converged = [], model.converged
    else:
        ratio = options.lambda_min_ratio
        cv = fit_cv(X, y, key=key, n_folds=options.folds, lambda_min_ratio=ratio, **shared)
        model = cv.best_1se if options.one_se else cv.best
        lines, converged = [*cv._headline(), ""], cv.converged
    if options.out is not None:
        save(model, options.out)
        progress(f"Saved the model as {options.out}.")
    if options.json:
        about = {"method": options.method, "target": getattr(y, "name", None)}
        print(json.dumps(about | describe(model) | {"converged": bool(converged)}, indent=2))
    else:
        print("\n".join([*lines, *model._lines(most=None)]))


def describe(model: Model) -> dict[str, Any]:
    """All that is needed to score rows elsewhere. docs/command-line.md says how."""
    schema = model._linear.schema
    headings = schema.columns
    assert headings is not None
    selected = {schema.features[j].name: j for j in ranked(np.asarray(model._importance()))}

    def source(j: int) -> dict[str, Any]:
        feature = schema.features[j]
        fill = None if schema.fill is None else schema.fill[j]
        return {"column": headings[feature.column], "level": feature.level, "fill": fill}

    # Each float32 is written exactly, because the intercept may cancel terms far larger than it.
    columns = {field: np.asarray(values) for field, values in model._columns().items()}
    per_feature = {
        field: {name: float(values[j]) for name, j in selected.items()}
        for field, values in columns.items()
    }
    return {
        "family": model.family,
        "link": model._family.link_name,
        "classes": model.classes and [_plain(label) for label in model.classes],
        "positive_class": model.classes and _plain(model.classes[1]),
        "intercept": float(model._linear.exact_intercept[0]),
        **per_feature,
        "features": {name: source(j) for name, j in selected.items()},
        "missing": schema.missing,
        "lam": float(model.lam) if isinstance(model, GLMFit) else None,
        "n_rows": int(model._linear.n_rows),
        "n_features": len(model.coef),
    }


def _plain(label: Any) -> Any:
    return label.decode() if isinstance(label, bytes) else label
