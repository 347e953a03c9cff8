"""The direction of imports."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import jaxsparse as js

PACKAGE = Path(js.__file__).parent
# Each may import from those before it. Names in one string do not import each other.
LAYERS = [
    *("_inputs", "_numerics", "_runtime", "_design _families _penalties", "_path _rvm"),
    *(
        "_methods",
        "_results",
        "_models",
        "_resampling",
        "_datasets _explain _saving",
        "_api",
        "estimators plot",
        "cli",
    ),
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
    assert set(map(layer_of, SOURCES)) - set(RANK) == {"__init__", "__main__"}
    edges = {
        (own, other) for own, other in edges if own in RANK and other not in (own, "__version__")
    }
    assert len(edges) > 30
    upward = {(own, other) for own, other in edges if RANK[other] >= RANK[own]}
    assert upward == {("_resampling", "plot")}
    drawn = [name for path, name in imported if layer_of(path) == "_resampling" and ".plot" in name]
    pages = {"jaxsparse.plot._report.write_report", "jaxsparse.plot._answers.write_answers"}
    assert set(drawn) == pages  # which a result's `report` loads on use
    assert {other for own, other in edges if own == "_datasets"} == {"_inputs"}


def test_no_class_name_repeats():
    counts = Counter(node.name for _, node in nodes(ast.ClassDef))
    assert not [name for name, count in counts.items() if count > 1]


def test_only_the_results_read_their_private_fields():
    reads = {
        f"{path}: {node.attr}"
        for path, node in nodes(ast.Attribute)
        if layer_of(path) not in ("_results", "_models", "_resampling", "_runtime", "estimators")
        and node.attr[0] == "_" != node.attr[1]
        and node.attr not in ("_replace", "_asdict", "_getframe")
        and ast.unparse(node.value) not in ("self", "compilation_cache")  # the latter is JAX's
    }
    assert not reads


def test_no_files_import_each_other_in_a_circle():
    needs = {}
    for path, node in nodes(ast.ImportFrom):
        own = ".".join(("jaxsparse", *path.with_suffix("").parts))
        needs.setdefault(own, set()).update(
            {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        )
    needs["jaxsparse._resampling.study.result"].remove("jaxsparse.plot._report")
    needs["jaxsparse._resampling.analysis.result"].remove("jaxsparse.plot._answers")
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > len(SOURCES)
