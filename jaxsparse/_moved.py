"""Keep the import paths of release 0.3.0, as in `from jaxsparse.selection.cv import fit_cv`."""

import importlib
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_PACKAGES = {
    "glm": ("fit", "results"),
    "rvm": ("fit", "results"),
    "data": ("files", "irrepresentable", "named", "simulate"),
    "selection": ("cv", "forward", "learning", "mccv", "scores", "stability", "study", "tuning"),
}
# Each former module, and the one that now has its public names.
_HOMES = {
    "families": "_families",
    "metrics": "_families.metrics",
    "models": "_results.models",
    "saving": "_results.saving",
    **{
        f"{package}.{module}".rstrip("."): "_api"
        for package, modules in _PACKAGES.items()
        for module in ("", *modules)
    },
}


class FormerPaths:
    """A finder and loader, for `sys.meta_path`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, former = name.partition(".")
        if package != "jaxsparse" or former not in _HOMES:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """A plain module will do."""

    def exec_module(self, module: ModuleType) -> None:
        home = importlib.import_module(f"jaxsparse.{_HOMES[module.__name__.partition('.')[2]]}")
        names = getattr(home, "__all__", [name for name in vars(home) if name[0] != "_"])
        vars(module).update({name: getattr(home, name) for name in names})
