"""The `Model` that a result keeps, so that it can be fitted again."""

import dataclasses
from typing import Any

import jax

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.tracing import is_traced

NOT_RECORDED = (
    "this result was saved by an earlier jaxsparse, which kept too little for this; run it again"
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class KeptModel:
    """By its public arguments. Unlike a solver's options, those mean the same in every release,
    and have one structure in an eager call and under `jit`."""

    kind: Any = dataclasses.field(metadata={"static": True})  # a kind of `Model`
    arrays: dict[str, Array]
    constants: tuple[tuple[str, Any], ...] = dataclasses.field(metadata={"static": True})
    # Flags for whatever would run it again: "is_tuned" if its lambda was chosen on its own rows,
    # and "is_weighted" if those had weights.
    marks: dict[str, Array] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, kind: Any, arrays: dict[str, Any], **constants: Any) -> "KeptModel":
        """Without the arrays that are None."""
        arrays = {name: array for name, array in arrays.items() if array is not None}
        return cls(kind, arrays, tuple(constants.items()))

    def marked(self, **marks: Array) -> "KeptModel":
        """With these too."""
        return dataclasses.replace(self, marks=self.marks | marks)

    @property
    def is_whole(self) -> bool:
        """False if it was saved before results kept their arguments."""
        return bool(self.arrays or self.constants)

    def arguments(self) -> dict[str, Any]:
        """On the host, where they are concrete."""
        return (self.arrays if is_traced(self) else jax.device_get(self.arrays)) | dict(
            self.constants
        )


def beside(leaf: jax.Array, tree: Any) -> Any:
    """Host arrays, on the device that holds a result's `leaf`."""
    return jax.device_put(tree, leaf.device if not is_traced(leaf) and leaf.committed else None)
