"""scikit-learn estimators for the lasso and the relevance vector machine.

As in scikit-learn, they work in the precision of X, and their fitted attributes are NumPy arrays.
"""

from jaxsparse.estimators._lasso import (
    LassoClassifier,
    LassoCox,
    LassoRegressor,
    MultiTaskLassoRegressor,
)
from jaxsparse.estimators._rvm import RVMClassifier, RVMRegressor

__all__ = [
    "LassoClassifier",
    "LassoCox",
    "LassoRegressor",
    "MultiTaskLassoRegressor",
    "RVMClassifier",
    "RVMRegressor",
]
