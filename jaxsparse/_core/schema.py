"""How the user's columns become features, kept so that new rows are read as the first were."""

import dataclasses
import functools
import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from jaxsparse._core import cells
from jaxsparse._core.checks import Array, listing, require_memory


class Feature(NamedTuple):
    """A column of numbers, or the indicator of one level of a text column."""

    column: int
    name: str
    level: str | None = None


@dataclasses.dataclass(frozen=True, repr=False)
class Schema:
    """Static metadata of a fit. The default is that of a plain array with no gaps."""

    columns: tuple[str, ...] | None = None  # the frame's
    levels: tuple[tuple[str, ...] | None, ...] = ()  # of each column; None where it holds numbers
    missing: str | None = None
    fill: tuple[float, ...] | None = None  # (p,), with missing="median"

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
        return self if names is None else Schema(names, (None,) * len(names))

    def features_of(self, name: str) -> list[int]:
        """The features that have this name, or come from the column that has."""
        columns = self.columns or ()
        return [j for j, f in enumerate(self.features) if name in (f.name, columns[f.column])]

    def in_order(self, values: Any) -> Any:
        """A series that is labelled by column or by feature, in their order; else as it is."""
        if getattr(values, "ndim", 0) != 1 or not hasattr(values, "iloc"):
            return values
        place = {str(label): i for i, label in enumerate(values.index)}
        if list(place) == list(map(str, range(len(values)))):
            return values  # pandas' default labels are no names
        for names in (self.columns or (), self.feature_names or ()):
            if len(names) == len(values) == len(place) and place.keys() == set(names):
                return values.iloc[[place[name] for name in names]]
        return values

    def per_feature(self, values: Array) -> Array:
        """Spread one value for each of the frame's columns over that column's indicators."""
        if self.columns is None or values.shape != (len(self.columns),):
            return values
        return values[np.array([feature.column for feature in self.features])]

    def encode(self, frame: Any, needed: np.ndarray | None = None) -> np.ndarray:
        """A frame's features, with NaN for a gap. Those that are not `needed` may be left at 0."""
        assert self.columns is not None
        present = tuple(map(str, frame.columns))
        # pandas' default labels are no names: with nothing to match, columns go by position.
        numbered = self.columns == tuple(map(str, range(len(present))))
        same_columns = self.columns == present or (
            numbered and set(present).isdisjoint(self.columns)
        )
        if same_columns and not any(self.levels) and _is_plain(frame):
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
                X[:, indices] = _indicators(column, levels, [features[i].level for i in indices])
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


def _is_plain(frame: Any) -> bool:
    """Whether pandas can turn the whole frame into one array of numbers."""
    return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(frame.dtypes))


def _indicators(column: Any, levels: tuple[str, ...], shown: list[str | None]) -> np.ndarray:
    words = cells.texts(column)
    gaps = words.isna().to_numpy()
    if len(unseen := words[~words.isin(levels) & ~gaps]):
        taken = repr(levels[0]) if len(levels) == 2 else "none of the known ones"
        warnings.warn(
            f"column {column.name!r} has values that the fit never saw, first in row "
            f"{unseen.index[0]}: {listing(unseen.unique(), 5)}; they count as {taken}",
            stacklevel=2,
        )
    return np.where(gaps[:, None], np.nan, words.to_numpy()[:, None] == np.array(shown, object))
