"""`jaxsparse fit`: one model, printed and saved."""

import argparse
import json
from typing import Any

import numpy as np

from jaxsparse._models.cv import fit_cv
from jaxsparse._models.cv_fit import curve_lines
from jaxsparse._models.path_fit import GLMFit
from jaxsparse._models.rvm import fit_rvm
from jaxsparse._models.rvm_fit import RVMFit
from jaxsparse._results.fit import SingleFit, every_line, linear_of, selected_columns
from jaxsparse._results.report import family_of
from jaxsparse.cli.inputs import (
    checked_seed,
    lasso_arguments,
    model_arguments,
    progress,
    read_training,
    require_writable,
    target_of,
)
from jaxsparse.cli.models import save_model


def run(options: argparse.Namespace) -> None:
    """Fit, save if asked, and print every selected feature."""
    key = checked_seed(options)
    if options.method == "rvm" and (options.one_se or options.lambda_min_ratio is not None):
        raise ValueError("--one-se and --lambda-min-ratio apply only to the lasso")
    if options.method == "rvm" and (options.feature_groups or options.within_groups):
        raise ValueError("--feature-groups and --within-groups apply only to the lasso")
    if options.method == "rvm" and options.grouped:
        raise ValueError("--grouped applies only to the lasso")
    if options.method == "rvm" and options.screen is not None:
        raise ValueError("--screen applies only to the lasso")
    if options.method == "rvm" and (
        options.penalty or options.metric or options.l1_ratio is not None
    ):
        raise ValueError("--penalty, --l1-ratio and --metric apply only to the lasso")
    if options.method == "slope" and options.penalty not in (None, "slope"):
        raise ValueError(f"--method is slope, but --penalty is {options.penalty}; keep one")
    method = options.penalty or options.method
    if options.method != "rvm" and options.no_recalibrate:
        raise ValueError("--no-recalibrate applies only to the RVM")
    X, y, keep, row_groups, order = training = read_training(options)
    require_writable(options.out, options.data, options.labels or options.data)
    shared: dict[str, Any] = model_arguments(options, X, y) | {"keep": keep, "key": key}
    shared |= {"row_groups": row_groups, "order": order}
    mix = options.l1_ratio
    model: SingleFit
    if options.method == "rvm":
        model = fit_rvm(X, y, recalibrate=not options.no_recalibrate, **shared)
        lines, converged = [], model.converged
    else:
        cv = fit_cv(
            X, y, penalty=method, n_folds=options.folds, **lasso_arguments(options), **shared
        )
        if isinstance(mix, list):  # as it was typed, and not as float32 rounds it
            mix = mix[np.abs(np.subtract(mix, float(cv.l1_ratio))).argmin()]
        model = cv.best_1se if options.one_se else cv.best
        lines, converged = [*curve_lines(cv), ""], cv.converged
    if options.out is not None:
        save_model(model, training, options, options.out)
        progress(f"Saved the model as {options.out}.")
    if options.json:
        about = {"method": method, "target": target_of(y)}
        about |= {"l1_ratio": mix, "class_weight": options.class_weight or None}
        print(json.dumps(about | describe(model) | {"converged": bool(converged)}, indent=2))
    else:
        print("\n".join([*lines, *every_line(model)]))


def describe(model: SingleFit) -> dict[str, Any]:
    """All that is needed to score rows elsewhere. docs/command-line.md says how."""
    schema = linear_of(model).schema
    headings = schema.columns
    assert headings is not None
    features, described = selected_columns(model)
    selected = {schema.features[j].name: j for j in features}

    def source(j: int) -> dict[str, Any]:
        feature = schema.features[j]
        fill = None if schema.fill is None else schema.fill[j]
        return {"column": headings[feature.column], "level": feature.level, "fill": fill}

    # Each float32 is written exactly, because the intercept may cancel terms far larger than it.
    columns = {field: np.asarray(values, float) for field, values in described.items()}
    per_feature = {
        field: {name: values[..., j].tolist() for name, j in selected.items()}
        for field, values in columns.items()
    }
    classes = model.classes and [_plain(label) for label in model.classes]
    return {
        "family": model.family,
        "link": family_of(model).link_name,
        "classes": classes,
        "positive_class": classes[1] if classes and model.family == "binomial" else None,
        "intercept": linear_of(model).exact_intercept[0].tolist(),
        "slope": float(model.slope) if isinstance(model, RVMFit) else 1.0,
        "shift": np.asarray(model.shift, float).tolist() if isinstance(model, RVMFit) else 0.0,
        **per_feature,
        "features": {name: source(j) for name, j in selected.items()},
        "missing": schema.missing,
        "lam": float(model.lam) if isinstance(model, GLMFit) else None,
        "n_rows": int(linear_of(model).n_rows),
        "n_features": model.coef.shape[-1],
    }


def _plain(label: Any) -> Any:
    return label.decode() if isinstance(label, bytes) else label
