"""Sparse logistic and linear regression in JAX: the lasso path, the RVM, and their comparison."""

import ast
import functools
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

__version__ = "0.7.0"


if TYPE_CHECKING:
    from jaxsparse import estimators, plot  # noqa: F401
    from jaxsparse._api import *  # noqa: F403
else:

    @functools.cache
    def _homes() -> dict[str, str]:
        """Each public name's module, as `_api` lists them for type checkers."""
        lines = ast.parse(Path(__file__).with_name("_api.py").read_bytes()).body
        imports = (line for line in lines if isinstance(line, ast.ImportFrom))
        return {own.name: line.module for line in imports for own in line.names}

    def __getattr__(name: str) -> object:
        # Loading on first use spares `jaxsparse --help` JAX, and a fit all that it does not use.
        if not name.startswith("_") and importlib.util.find_spec(f"jaxsparse.{name}"):
            return importlib.import_module(f"jaxsparse.{name}")
        if name == "__all__":
            return sorted(_homes())
        if not name.startswith("_") and name in _homes():
            home = importlib.import_module(_homes()[name])
            return globals().setdefault(name, getattr(home, name))
        raise AttributeError(f"module 'jaxsparse' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
