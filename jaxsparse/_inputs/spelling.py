"""Address messages to the caller: in its spelling of arguments and remedies, and at its line."""

import contextlib
import itertools
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

_SPELLINGS: ContextVar[Mapping[str, str]] = ContextVar("spellings")


def spelled(python: str) -> str:
    """An argument or a remedy in the caller's terms, which by default are Python's."""
    return _SPELLINGS.get({}).get(python, python)


def setting(name: str, value: str) -> str:
    """An argument with its value, such as `missing='drop'`, in the caller's terms."""
    return spelled(f"{name}={value!r}")


@contextlib.contextmanager
def spelling(spellings: Mapping[str, str]) -> Iterator[None]:
    """Within this, messages use these spellings in place of Python's."""
    token = _SPELLINGS.set({**_SPELLINGS.get({}), **spellings})
    try:
        yield
    finally:
        _SPELLINGS.reset(token)


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called the package, however deep within it this is."""
    frames = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    depth = len(list(itertools.takewhile(lambda name: name.startswith("jaxsparse."), frames)))
    warnings.warn(message, category, stacklevel=depth + 1)
