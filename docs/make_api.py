"""Write api.md from the docstrings: `make api`."""

import enum
import inspect
import re
import textwrap
from pathlib import Path

import jaxsparse
from jaxsparse import Family, estimators, plot

PAGE = Path(__file__).with_name("api.md")
TO_OVERRIDE = ("accepts", "link", "loss", "mean")  # a family's other methods serve the solvers
INTRODUCTION = """Every public name, from its docstring. If you are new here, start with the
[tutorial](tutorial.md). A description that starts with (n, p) or (n,) gives an array's shape:
n counts rows, p features and L lambdas. `jit`, `vmap` and batches matter only
[with JAX](jax.md)."""


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def markdown(item):
    """A docstring, with its sections as lists and its example as code."""
    text, _, example = inspect.getdoc(item).partition("\n\nExample:\n")
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"^ {4}(\S+):", r"- `\1`:", text, flags=re.MULTILINE)
    text = re.sub(r"^(Args|Attributes|Raises):$", r"\1:\n", text, flags=re.MULTILINE)
    return f"{text}\n\n```pycon\n{textwrap.dedent(example)}\n```" if example else text


def returned(function):
    """A link to the class of its result, if that is one of ours."""
    name = getattr(inspect.signature(function).return_annotation, "__name__", "")
    return [f"Returns [`{name}`](#{name.lower()})."] if name in jaxsparse.__all__ else []


def members(kind):
    """Its public properties and methods, but for those of other libraries' base classes."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("jaxsparse")]
    for name in sorted({name for base in own for name in vars(base) if not name.startswith("_")}):
        member = inspect.getattr_static(kind, name)
        is_method = inspect.isfunction(member)
        if issubclass(kind, Family) and (kind is not Family or name not in TO_OVERRIDE):
            continue
        if (is_method or isinstance(member, property)) and member.__doc__:
            label = signature(name, member) if is_method else f"`{name}`"
            yield f"- {label}: {inspect.getdoc(member).splitlines()[0]}"


def reference():
    parts = ["# API reference", INTRODUCTION]
    for module in (jaxsparse, estimators, plot):
        parts.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            item = getattr(module, name)
            parts.append(f"### {name}")
            if inspect.isfunction(item) or module is estimators:
                parts += [signature(name, item), *returned(item)]
            parts.append(markdown(item))
            if isinstance(item, enum.EnumType):
                parts.append("\n".join(f"- `{each.name}` is {each.value}." for each in item))
            if inspect.isclass(item) and (listed := "\n".join(members(item))):
                parts += ["Properties and methods:", listed]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
