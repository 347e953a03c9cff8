"""What every public function of `(X, y, ...)` does before it reads its arguments."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from jaxsparse._inputs.alignment import PER_ROW, in_row_order
from jaxsparse._inputs.cache import keep_compiled_programs
from jaxsparse._inputs.forking import require_own_process
from jaxsparse._inputs.identifiers import refuse_record_numbers

Function = TypeVar("Function", bound=Callable[..., Any])


def takes_rows(function: Function) -> Function:
    """Past this, every argument that has a value for each row is in the order of X."""
    names = function.__code__.co_varnames[:2]  # of the features and the outcome

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        require_own_process()
        keep_compiled_programs()
        given = dict(zip(names, arguments, strict=False))
        if options.keys() & given or {*names} - {*given, *options}:
            return function(*arguments, **options)  # which Python refuses in its own words
        given |= options
        X = given.pop("X")
        given |= in_row_order(X, **{name: given[name] for name in PER_ROW if name in given})
        y = given.pop(names[1])
        refuse_record_numbers(X, y, given.get("keep"), given.get("penalty_factor"))
        return function(X, y, *arguments[2:], **given)

    return cast(Function, call)
