"""The direction of imports, and the import paths that were released."""

import ast
import importlib
from collections import Counter
from pathlib import Path

import pytest

import jaxsparse as js

PACKAGE = Path(js.__file__).parent
# Each may import from those before it. Names in one string do not import each other.
LAYERS = [
    *("_inputs", "_numerics", "_runtime", "_design _families _penalties", "_path _rvm"),
    *("_methods", "_resampling", "_results", "_datasets", "_api", "estimators plot", "cli"),
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
SOURCES = {
    path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")
}


def nodes(kind):
    for path, tree in SOURCES.items():
        yield from ((path, node) for node in ast.walk(tree) if isinstance(node, kind))


def layer_of(path):
    return path.parts[0].removesuffix(".py")


def test_imports_run_one_way():
    imported = [(path, alias.name) for path, node in nodes(ast.Import) for alias in node.names]
    for path, node in nodes(ast.ImportFrom):
        assert not node.level, f"{path} has a relative import"
        imported += [(path, f"{node.module}.{alias.name}") for alias in node.names]
    edges = {
        (layer_of(path), name.split(".")[1])
        for path, name in imported
        if name.startswith("jaxsparse.")
    }
    assert set(map(layer_of, SOURCES)) - set(RANK) == {"__init__", "__main__", "_moved"}
    edges = {
        (own, other) for own, other in edges if own in RANK and other not in (own, "__version__")
    }
    assert len(edges) > 30
    upward = {(own, other) for own, other in edges if RANK[other] >= RANK[own]}
    assert upward == {("_results", "plot")}
    drawn = [name for path, name in imported if layer_of(path) == "_results" and ".plot" in name]
    assert drawn == ["jaxsparse.plot._report.write_report"]  # which `Study.report` loads on use
    assert {other for own, other in edges if own == "_datasets"} == {"_inputs"}


def test_no_class_name_repeats():
    counts = Counter(node.name for _, node in nodes(ast.ClassDef))
    assert not [name for name, count in counts.items() if count > 1]


def test_only_the_results_read_their_private_fields():
    reads = {
        f"{path}: {node.attr}"
        for path, node in nodes(ast.Attribute)
        if layer_of(path)
        not in ("_results", "_runtime", "estimators")  # two read their own classes'
        and node.attr[0] == "_" != node.attr[1]
        and node.attr not in ("_replace", "_asdict", "_getframe")
        and ast.unparse(node.value) != "self"
    }
    assert not reads


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("glm.fit", "fit_path"),
        ("glm.results", "PathFit"),
        ("rvm.fit", "fit_rvm"),
        ("selection.cv", "CVFit"),
        ("selection.mccv", "mccv"),
        ("data.named", "load_dataset"),
        ("saving", "load"),
    ],
)
def test_a_public_name_is_still_where_it_was_defined(module, name):
    assert getattr(importlib.import_module(f"jaxsparse.{module}"), name) is getattr(js, name)
