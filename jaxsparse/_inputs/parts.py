"""Objects that users pass as a family or a penalty, and that may be of a class of their own."""

import copy
import hashlib
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import jax
import numpy as np


class Part:
    """JAX finds a program by the objects in it, so two are equal only if they compute the same."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())
        # Or a dataclass would write its own, which see only its fields.
        cls.__eq__, cls.__hash__ = Part.__eq__, Part.__hash__  # type: ignore[method-assign]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _attributes(other) == _attributes(self)

    def __hash__(self) -> int:
        return hash((type(self), *sorted(_attributes(self).items())))

    def __repr__(self) -> str:
        return described(self)


AnyPart = TypeVar("AnyPart", bound=Part)


def _attributes(part: object) -> dict[str, Any]:
    slots = (name for kind in type(part).__mro__ for name in vars(kind).get("__slots__", ()))
    return vars(part) | {name: getattr(part, name) for name in slots}


def is_own(part: Part) -> bool:
    """Whether its code is the user's."""
    return not type(part).__module__.startswith("jaxsparse.")


def described(part: Part) -> str:
    """As it would be constructed."""
    parameters = ", ".join(
        f"{name}={int(value) if isinstance(value, float) and value.is_integer() else value}"
        for name, value in _attributes(part).items()
    )
    return f"{type(part).__name__}({parameters})"


def as_part(name: str, value: Any, kind: type[AnyPart], methods: tuple[str, ...]) -> AnyPart:
    """A copy, which no later change to the user's object can reach."""
    if isinstance(value, type) and issubclass(value, kind):
        raise ValueError(f"{name} is the class {value.__name__}; pass an object of it")
    owner, base = type(value).__name__, f"jaxsparse.{kind.__name__}"
    if lacking := [own for own in methods if not _defines(value, own, kind)]:
        raise ValueError(
            f"{name} must be a name, or an object of a subclass of {base} that has "
            f"{', '.join(methods)}; but this {owner} lacks {', '.join(lacking)}"
        )
    if not isinstance(value, kind):
        raise ValueError(f"{name} is of the class {owner}, which must be a subclass of {base}")
    try:
        hash(value)
    except TypeError:
        raise ValueError(
            f"{name} is compiled into the fit, so the attributes of {owner} must be plain numbers, "
            "text or tuples, not arrays or traced values"
        ) from None
    return copy.copy(value)


def _defines(value: Any, method: str, kind: type) -> bool:
    own = getattr(type(value), method, None)
    return callable(own) and own is not getattr(kind, method)


def code_of(function: Callable[..., Any]) -> str:
    """What a checkpoint knows a function of two arrays by."""
    text = jax.jit(lambda *own: function(*own)).lower(*np.ones((2, 1), np.float32)).as_text()
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
