"""Sparse logistic and linear regression in JAX: the lasso path, the RVM, and their comparison."""

import importlib.util
from typing import TYPE_CHECKING

__version__ = "0.7.0"


if TYPE_CHECKING:
    from jaxsparse import estimators, plot  # noqa: F401
    from jaxsparse._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # Loading on first use spares `jaxsparse --help` JAX, and a fit matplotlib and scikit-learn.
        if not name.startswith("_") and importlib.util.find_spec(f"jaxsparse.{name}"):
            return importlib.import_module(f"jaxsparse.{name}")
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module("jaxsparse._api")
            if name == "__all__" or name in api.__all__:
                return globals().setdefault(name, getattr(api, name))
        raise AttributeError(f"module 'jaxsparse' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
