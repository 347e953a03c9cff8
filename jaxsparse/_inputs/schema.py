"""How the user's columns become features, kept so that new rows are read as the first were."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from jaxsparse._inputs import cells
from jaxsparse._inputs.alignment import in_named_order
from jaxsparse._inputs.checks import Array, as_numbers, as_vector, listing, require_memory
from jaxsparse._inputs.tracing import is_traced


class Feature(NamedTuple):
    """A column of numbers, or the indicator of one level of a text column."""

    column: int
    name: str
    level: str | None = None


@dataclasses.dataclass(frozen=True)
class FileLayout:
    """How the command line read the training file."""

    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None  # counted from 1; 0 if there was none
    width: int | None = None  # the cells in a row
    transposed: bool = False
    dropped: tuple[str, ...] | None = None  # a transposed table's columns that were no samples


@dataclasses.dataclass(frozen=True, repr=False)
class Schema:
    """Static metadata of a fit. The default is that of a plain array with no gaps."""

    columns: tuple[str, ...] | None = None  # the frame's
    levels: tuple[tuple[str, ...] | None, ...] = ()  # of each column; None where it holds numbers
    missing: str | None = None
    fill: tuple[float, ...] | None = None  # (p,), with missing="median"
    layout: FileLayout | None = None
    has_row_groups: bool = False  # so whatever resamples these rows again needs them too
    has_order: bool = False  # likewise

    @classmethod
    def of_frame(cls, frame: Any) -> "Schema":
        """From the training rows."""
        levels: list[tuple[str, ...] | None] = [None] * frame.shape[1]
        for j, dtype in enumerate(frame.dtypes):
            if not cells.holds_numbers(dtype) and (found := cells.levels_of(frame.iloc[:, j])):
                cells.check_levels(frame.iloc[:, j], found)
                levels[j] = found
        schema = cls(tuple(map(str, frame.columns)), tuple(levels))
        if any(levels):
            counts = Counter(schema.feature_names)
            if taken := [f.name for f in schema.features if f.level and counts[f.name] > 1]:
                raise ValueError(f"two features would be named {taken[0]!r}; rename a column")
        return schema

    @functools.cached_property
    def features(self) -> tuple[Feature, ...]:
        """Two levels need one indicator. More get one each, so that none is the reference."""
        features = []
        for j, (name, levels) in enumerate(zip(self.columns or (), self.levels, strict=True)):
            if levels is None:
                features.append(Feature(j, name))
            else:
                shown = levels[1:] if len(levels) == 2 else levels
                features += [Feature(j, f"{name}={level}", level) for level in shown]
        return tuple(features)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """(p,) names, if the fit was given a frame."""
        return None if self.columns is None else tuple(f.name for f in self.features)

    def named(self, names: tuple[str, ...] | None) -> "Schema":
        """One in which the features go by other names, if there are any."""
        return (
            self
            if names is None
            else dataclasses.replace(self, columns=names, levels=(None,) * len(names))
        )

    def features_of(self, name: str) -> list[int]:
        """The features that have this name, or come from the column that has."""
        columns = self.columns or ()
        return [j for j, f in enumerate(self.features) if name in (f.name, columns[f.column])]

    def in_order(self, name: str, values: Any, axis: int = 0) -> Any:
        """What is labelled by column or by feature on that axis, in their order; else as it is."""
        choices = (self.columns or (), self.feature_names or ())
        return in_named_order(name, values, "the columns", "X", *choices, axis=axis)

    def spread(self, name: str, values: Any, p: int) -> Array:
        """(p,) values, given for each feature or for each of the frame's columns."""
        values = as_numbers(name, self.in_order(name, values))
        if self.columns is not None and values.shape == (len(self.columns),):
            values = values[np.array([feature.column for feature in self.features])]
        return as_vector(name, values, p, "column")

    def select(self, name: str, chosen: Any, p: int) -> np.ndarray:
        """The features that names, positions in `coef` or a mask refer to, in order."""
        if is_traced(chosen):
            raise ValueError(f"{name} sets a shape, so under jit it must be a constant")
        chosen = list(chosen) if isinstance(chosen, Set) else chosen
        items = np.array([] if chosen is None else chosen, object).ravel()
        listed = [item.item() if hasattr(item, "item") else item for item in items]
        if listed and all(isinstance(item, bool) for item in listed):
            mask = chosen if hasattr(chosen, "iloc") else listed
            return np.flatnonzero(self.spread(name, mask, p)).astype(np.int32)
        features: list[int] = []
        for item in listed:
            if isinstance(item, str) and (found := self.features_of(item)):
                features += found
            elif isinstance(item, int) and 0 <= item < p:
                features.append(item)
                if self.features_of(str(item)) not in ([], [item]):
                    raise ValueError(
                        f"{name} holds {item}, which is both a position and another column's name; "
                        f"for that name write '{item}', and for that position "
                        f"{self.features[item].name!r}"
                    )
            else:
                raise ValueError(f"{name} holds {item!r}, which is none of the {p} features of X")
        if len(set(listed)) < len(listed):
            raise ValueError(f"{name} repeats a feature; if it is a mask, make it boolean")
        return np.unique(np.array(features, np.int32))

    def encode(
        self, frame: Any, needed: np.ndarray | None = None, allow_unseen: bool = False
    ) -> np.ndarray:
        """A frame's features, with NaN for a gap. Those that are not `needed` may be left at 0."""
        assert self.columns is not None
        present = tuple(map(str, frame.columns))
        # pandas' default labels are no names: with nothing to match, columns go by position.
        numbered = self.columns == tuple(map(str, range(len(present))))
        same_columns = self.columns == present or (
            numbered and set(present).isdisjoint(self.columns)
        )
        if same_columns and not any(self.levels) and cells.is_plain(frame):
            return frame.to_numpy()
        features = self.features
        require_memory(8 * len(frame) * len(features), "use fewer rows or columns", on_host=True)
        wanted = range(len(features)) if needed is None else np.flatnonzero(needed).tolist()
        by_column: dict[int, list[int]] = {}
        for index in wanted:
            by_column.setdefault(features[index].column, []).append(index)
        places = list(by_column) if same_columns else self._find(frame, list(by_column))

        X = np.zeros((len(frame), len(features)), order="F")
        for (j, indices), place in zip(by_column.items(), places, strict=True):
            column, levels = frame.iloc[:, place], self.levels[j]
            if levels is None:
                X[:, indices[0]] = cells.numbers(column)
            else:
                own = cells.match_levels(column, levels, allow_unseen)[:, None]
                shown = [levels.index(features[i].level) for i in indices]
                X[:, indices] = np.where(np.isnan(own), np.nan, own == shown)
        return X

    def _find(self, frame: Any, wanted: list[int]) -> list[int]:
        """Where another frame keeps these columns."""
        assert self.columns is not None
        names, present = [self.columns[j] for j in wanted], list(map(str, frame.columns))
        counts, in_fit = Counter(present), Counter(self.columns)
        if absent := [name for name in names if not counts[name]]:
            raise ValueError(f"the model needs columns that are missing: {listing(absent)}")
        if repeated := [name for name in names if counts[name] > 1 or in_fit[name] > 1]:
            raise ValueError(f"several columns are named {repeated[0]!r}, so names cannot match")
        place = {name: j for j, name in enumerate(present)}
        return [place[name] for name in names]
