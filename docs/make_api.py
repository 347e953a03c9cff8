"""Write api.md from the docstrings: `make api`."""

import inspect
import re
from pathlib import Path

import jaxsparse
from jaxsparse import estimators, plot

PAGE = Path(__file__).with_name("api.md")


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def markdown(item):
    """A docstring, with its sections as lists and without its example."""
    text = inspect.getdoc(item).split("\n\nExample:")[0]
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"^ {4}(\S+):", r"- `\1`:", text, flags=re.MULTILINE)
    return re.sub(r"^(Args|Attributes|Raises):$", r"\1:\n", text, flags=re.MULTILINE)


def members(kind):
    """Its public properties and methods, but for those of other libraries' base classes."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("jaxsparse")]
    for name in sorted({name for base in own for name in vars(base) if not name.startswith("_")}):
        member = inspect.getattr_static(kind, name)
        is_method = inspect.isfunction(member)
        if (is_method or isinstance(member, property)) and member.__doc__:
            label = signature(name, member) if is_method else f"`{name}`"
            yield f"- {label}: {inspect.getdoc(member).splitlines()[0]}"


def reference():
    parts = ["# API reference", "Built from the docstrings by `make api`."]
    for module in (jaxsparse, estimators, plot):
        parts.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            item = getattr(module, name)
            parts.append(f"### {name}")
            if inspect.isfunction(item) or module is estimators:
                parts.append(signature(name, item))
            parts.append(markdown(item))
            if inspect.isclass(item) and (listed := "\n".join(members(item))):
                parts += ["Members:", listed]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
