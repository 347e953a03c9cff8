"""A scikit-learn estimator or pipeline, as a method of a study. It runs on the host."""

import dataclasses
import pickle
from typing import Any, Self

import numpy as np

from jaxsparse._families.choosing import require_one_outcome
from jaxsparse._families.family import Family
from jaxsparse._inputs.cells import as_pandas, holds_numbers, is_frame
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.missing import weighted_median
from jaxsparse._inputs.sparse import as_compressed, is_sparse, unnamed
from jaxsparse._inputs.survival import Survival, as_survival
from jaxsparse._models.model import Account, Cost, Model

# How its account starts, by which a result knows that it has no coefficients.
ESTIMATOR = "the scikit-learn estimator "
# The packages whose models of survival predict a log hazard ratio.
_PROPORTIONAL_HAZARDS = ("jaxsparse.", "sksurv.linear_model.cox")


def is_estimator(method: Any) -> bool:
    """Whether it follows scikit-learn's protocol."""
    return hasattr(method, "get_params") and hasattr(method, "fit")


def last_step(estimator: Any) -> Any:
    """What makes the predictions, within any pipelines and searches."""
    if hasattr(estimator, "steps"):
        return last_step(estimator.steps[-1][1])
    return last_step(estimator.estimator) if _is_search(estimator) else estimator


def _is_search(estimator: Any) -> bool:
    return hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions")


@dataclasses.dataclass(frozen=True)
class EstimatorModel(Model):
    """It holds the rows as the user gave them, and takes only their weights from `Data`."""

    estimator: Any
    X: Any
    y: Any
    likelihood: Family
    weight_keyword: str | None  # of `fit`, if the rows are weighted
    fills_gaps: bool

    name = "estimator"

    @classmethod
    def checked(  # type: ignore[override]
        cls, data: Data, /, name: str, estimator: Any, family: Family, given: tuple[Any, Any] | None
    ) -> tuple[Data, Self]:
        """`given` is the user's `(X, y)`, from a procedure that can run it on the host."""
        if given is None:
            raise ValueError(
                "a scikit-learn estimator can be a method only of mccv and learning_curve; here, "
                "pass a method's name, a fit or a JAX function"
            )
        if isinstance(estimator, type):
            raise ValueError(f"method {name!r} is a class; pass {estimator.__name__}() instead")
        require_one_outcome(family, "a scikit-learn estimator in a study")
        _require_predictions(name, estimator, family, has_classes=data.outcome.has_classes)
        if data.outcome.has_offset:
            raise ValueError(f"method {name!r} is a scikit-learn estimator, which takes no offset")
        keyword = None if np.isin(data.weight, (0, 1)).all() else _weight_keyword(name, estimator)
        fills = data.gaps is not None and data.schema.missing == "median"
        X, y = _features(given[0], fills), _outcomes(given[1], data)
        return data, cls(None, estimator, X, y, family, keyword, fills)

    def fit(self, data: Data) -> Any:
        """A clone, fitted to the rows with weight. `key` seeds each `random_state` that is None."""
        from sklearn.base import clone

        estimator, rows = clone(self.estimator), np.flatnonzero(data.weight > 0)
        _seed(estimator, np.random.default_rng(self.key))
        weights = {self.weight_keyword: data.weight[rows]} if self.weight_keyword else {}
        estimator.fit(_take(self.X, rows), self.y[rows], **weights)
        return estimator

    def predictions(self, train: Data, test: np.ndarray) -> np.ndarray:
        """Fit it, and give the expected `train.y` of the rows numbered `test`, in float64."""
        own = self
        if self.fills_gaps:
            own = dataclasses.replace(self, X=_filled(self.X, train.weight.astype(float)))
        fitted, X = own.fit(train), _take(own.X, test)
        if train.labels is not None:
            columns = [fitted.classes_.tolist().index(label) for label in train.labels.classes]
            shares = np.asarray(fitted.predict_proba(X), float)[:, columns]
            return shares[:, 1] if train.outcome.is_binary else shares
        predicted = np.asarray(fitted.predict(X), float).reshape(len(test))
        if self.family.depends_on_residual:  # `baseline` is rounded, so find the origin again
            return predicted - np.median((self.y - train.y)[train.weight > 0])
        if self.family.has_intercept:
            return predicted
        # Risks are relative to the mean training row's. One without a scale gets a spread of 1.
        usual = np.asarray(fitted.predict(_take(own.X, np.flatnonzero(train.weight > 0))), float)
        relative = predicted - usual.mean()
        return np.exp(
            relative if self.has_likelihood else np.arcsinh(relative / (usual.std() or 1))
        )

    @property
    def has_likelihood(self) -> bool:
        """Whether its predictions have a deviance. A risk in general only ranks the rows."""
        kinds = type(last_step(self.estimator)).__mro__
        return self.family.has_intercept or any(
            kind.__module__.startswith(_PROPORTIONAL_HAZARDS) for kind in kinds
        )

    def cost(self, shape: tuple[int, int]) -> Cost:
        return Cost(shape, ("scikit-learn, on the host",), 0)

    @property
    def family(self) -> Family:
        return self.likelihood

    def unpenalised(self, p: int) -> np.ndarray:
        """It is given every feature, so it leaves none of a study's `keep` out."""
        return np.ones(p, bool)

    def account(self) -> Account:
        return Account(None, ESTIMATOR + " ".join(repr(self.estimator).split()))

    def settings(self) -> dict[str, Any]:
        import joblib
        from sklearn.base import clone

        try:
            parameters = joblib.hash(clone(self.estimator), "sha1")
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise ValueError(
                f"a checkpoint or a cluster knows an estimator by its parameters, but those of "
                f"{type(self.estimator).__name__} cannot be pickled; in place of a lambda, use a "
                "function with a name"
            ) from error
        return {
            "estimator": type(self.estimator).__name__,
            "the hash of its parameters": parameters,
            "the hash of X's column names": joblib.hash(list(getattr(self.X, "columns", ()))),
            "filling of gaps": self.fills_gaps,
        }


def _require_predictions(name: str, estimator: Any, family: Family, has_classes: bool) -> None:
    has_probabilities = hasattr(estimator, "predict_proba")
    has_decisions = hasattr(estimator, "decision_function")
    if has_classes and has_decisions and not has_probabilities:
        raise ValueError(
            f"method {name!r} has no predict_proba, and its decision_function is no probability; "
            "wrap it in sklearn.calibration.CalibratedClassifierCV"
        )
    if has_classes and not has_probabilities:
        raise ValueError(
            f"method {name!r} has no predict_proba, but family {family.name!r} needs a classifier"
        )
    if not has_classes and (
        has_probabilities or has_decisions or not hasattr(estimator, "predict")
    ):
        raise ValueError(f"method {name!r} is no regressor, which family {family.name!r} needs")


def _weight_keyword(name: str, estimator: Any) -> str:
    """As in scikit-learn, a pipeline's weights go to its last step, unless metadata is routed."""
    import sklearn
    from sklearn.utils.validation import has_fit_parameter

    is_routed = sklearn.get_config()["enable_metadata_routing"]
    if hasattr(estimator, "steps"):
        step, last = estimator.steps[-1]
        return f"{step}__" * (not is_routed) + _weight_keyword(name, last)
    if _is_search(estimator):
        return _weight_keyword(name, estimator.estimator)
    if not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(
            f"the rows are weighted, but {type(estimator).__name__}, in method {name!r}, takes no "
            "sample_weight"
        )
    return "sample_weight"


def _seed(estimator: Any, rng: np.random.Generator) -> None:
    for name, value in sorted(estimator.get_params().items()):
        if name.rpartition("__")[2] == "random_state" and value is None:
            estimator.set_params(**{name: int(rng.integers(2**31))})
        elif getattr(value, "random_state", 0) is None and not is_estimator(value):
            value.random_state = int(rng.integers(2**31))  # the clone's own splitter, as a KFold


def _features(X: Any, fills_gaps: bool) -> Any:
    """In a form whose rows can be taken."""
    if is_frame(X := as_pandas(X)):
        return X
    if is_sparse(X := unnamed(X)[0]):
        X = as_compressed(X).tocsr()
        return X.toarray() if fills_gaps else X
    return np.ma.filled(X.astype(float), np.nan) if np.ma.is_masked(X) else np.asarray(X)


def _outcomes(y: Any, data: Data) -> Any:
    """The user's own labels or numbers; or times to an event, as scikit-survival takes them."""
    if data.labels is not None:
        return np.array(data.labels.classes)[data.y.astype(int)]
    if not isinstance(data.outcome.as_argument(), Survival):
        return np.where(data.weight > 0, np.asarray(as_pandas(y), object).ravel(), 0).astype(float)
    y = as_survival(y, len(data.y), allows_gaps=True)
    if y.start is not None or y.strata is not None:
        return y
    return np.rec.fromarrays([y.event == 1, y.time], [("event", bool), ("time", float)])


def _take(X: Any, rows: np.ndarray) -> Any:
    return X.iloc[rows] if is_frame(X) else X[rows]


def _filled(X: Any, weight: np.ndarray) -> Any:
    """With the medians of the rows with weight in its gaps; in text, their commonest value."""
    import pandas as pd

    if not is_frame(X):
        X = X if X.dtype.kind == "f" else X.astype(float)
        return np.where(np.isnan(X), weighted_median(X, weight).astype(X.dtype), X)
    X = X.copy()
    for j in np.flatnonzero(X.isna().any()):
        column = X.iloc[:, j]
        if holds_numbers(column.dtype):
            X.isetitem(j, _filled(column.to_numpy(float, na_value=np.nan)[:, None], weight)[:, 0])
        else:
            totals = pd.Series(weight).groupby(column.to_numpy(object), sort=False).sum()
            X.isetitem(j, column.fillna(totals.idxmax()) if totals.any() else column)
    return X
