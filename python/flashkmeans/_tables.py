"""Tables and columns of pandas, Polars and Arrow, as matrices."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flashkmeans._columns import choose_columns, match_columns, warn_of_doubtful_names
from flashkmeans._frameworks import Array
from flashkmeans._reading import warn
from flashkmeans._values import exact_copy, exact_type

_MOST_LISTED = 8


@dataclass
class _Table:
    width: int
    names: list[str]
    """Empty if the columns have none."""
    column: Callable[[int, str], Any]
    """By position and label: an array of numbers, a matrix of vectors, or None if it holds neither."""
    is_one_column: bool = False
    whole: Array = None
    """All columns, if NumPy holds them in one type of number."""
    index: Sequence[str] = ()
    """The columns that pandas made of a frame's index."""

    def find(self, name: str) -> int:
        if name not in self.names:
            raise ValueError(f"x has no column {name!r}; it has {self.names[:_MOST_LISTED]}")
        return self.names.index(name)

    def label(self, column: int) -> str:
        return "x" if self.is_one_column else f"column {self.names[column]!r}" if self.names else f"column {column}"

    def labels(self, columns: list[int]) -> str:
        more = f" and {len(columns) - _MOST_LISTED} more" if len(columns) > _MOST_LISTED else ""
        return ", ".join(map(self.label, columns[:_MOST_LISTED])) + more


def is_table(value: object) -> bool:
    """A single column counts too."""
    return _is_pandas(value) or any(hasattr(type(value), f"__arrow_c_{kind}__") for kind in ("stream", "array"))


def table_matrix(value: Any, reading: dict[str, Any], model_names: Sequence[str]) -> tuple[Any, list[str]]:
    """An array, or something with row slices, and the names of its columns."""
    table = _open_pandas(value) if _is_pandas(value) else _open_arrow(value)
    chosen, is_explicit = _choose(table, reading, model_names)
    if table.whole is not None:
        matrix = table.whole if chosen == list(range(table.width)) else table.whole[:, chosen]
    else:
        matrix, chosen = _gather(table, chosen, is_explicit)
    if not table.names or not chosen:
        return matrix, []
    if not is_explicit and len(chosen) > 1:
        warn_of_doubtful_names(chosen, table.names)
    names = [table.names[column] for column in chosen]
    return matrix, names if len(set(names)) == len(names) and all(names) else []


def _choose(table: _Table, reading: dict[str, Any], model_names: Sequence[str]) -> tuple[list[int], bool]:
    """The columns, and whether each was asked for."""
    ids = table.find(reading["id_column"]) if "id_column" in reading else None
    if "dataset" in reading:
        return [table.find(reading["dataset"])], True
    chosen = choose_columns(table.width, table.names, reading) or list(range(table.width))
    chosen = [column for column in chosen if column != ids]
    matched = match_columns(chosen, table.names, model_names, "columns" in reading)
    if matched or "columns" in reading:
        return matched or chosen, True
    if table.index and (index := [column for column in chosen if table.names[column] in table.index]):
        warn([f"x: left out as an index: {table.labels(index)}"])
        return [column for column in chosen if column not in index], False
    return chosen, False


def _gather(table: _Table, chosen: list[int], is_explicit: bool) -> tuple[Any, list[int]]:
    """The matrix, and the columns of numbers that it is made of."""
    values = {column: table.column(column, table.label(column)) for column in chosen}
    usable = [column for column in chosen if values[column] is not None]
    others = [column for column in chosen if values[column] is None]
    vectors = [column for column in usable if len(values[column].shape) > 1]
    if not usable or (others and is_explicit):
        raise TypeError(f"there are no numbers or vectors in {table.labels(others) or 'x'}")
    if len(vectors) > 1 or (vectors and is_explicit and len(chosen) > 1):
        raise ValueError(f"a column of vectors is read alone; choose one with dataset=: {table.labels(vectors)}")
    if vectors:
        if len(chosen) > 1:
            warn([f"x: {table.labels(vectors)} holds vectors, so the other columns are left out"])
        matrix = values[vectors[0]]
        return (matrix[:] if matrix.is_contiguous else matrix), []
    if others:
        warn([f"x: left out as not numbers: {table.labels(others)}"])
    return values[0] if table.is_one_column else _side_by_side([values[column] for column in usable]), usable


def _open_arrow(value: Any) -> _Table:
    from flashkmeans import _arrow

    names, columns = _arrow.import_columns(value)
    return _Table(
        len(columns),
        names or [],
        lambda column, label: _arrow.to_numpy(columns[column], label),
        is_one_column=names is None,
        index=_arrow.index_columns(value),
    )


def _is_pandas(value: object) -> bool:
    """Also the `values` of a column of lists."""
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return False
    if isinstance(value, np.ndarray):
        return value.dtype == object and value.ndim == 1
    return isinstance(value, (pandas.DataFrame, pandas.Series, pandas.api.extensions.ExtensionArray))


def _open_pandas(value: Any) -> _Table:
    if value.ndim == 1:
        series = sys.modules["pandas"].Series(value, copy=False)
        return _Table(1, [], lambda _, label: _from_pandas(series, label), is_one_column=True)
    names = value.columns.tolist()
    types = set(value.dtypes)
    is_uniform = len(types) == 1 and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in types)
    return _Table(
        len(names),
        names if all(isinstance(name, str) for name in names) else [],
        lambda column, label: _from_pandas(value.iloc[:, column], label),
        whole=value.to_numpy() if is_uniform else None,
    )


def _from_pandas(series: Any, label: str) -> Any:
    kind = series.dtype.kind
    if kind in "mM":
        return None
    if kind in "biufc" and (isinstance(series.dtype, np.dtype) or not series.hasnans):
        return series.to_numpy(getattr(series.dtype, "numpy_dtype", None))
    if kind in "biufc":
        raise ValueError(f"row {series.isna().argmax()} of {label} holds a missing value")
    from flashkmeans import _arrow

    return _arrow.to_numpy(_arrow.from_pandas(series, label), label)


def _side_by_side(columns: list[Array]) -> Array:
    types = {exact_type(dtype.name) for dtype in {column.dtype for column in columns}}
    common = types.pop() if len(types) == 1 else "float64" if "float64" in types else "float32"
    matrix = np.empty((len(columns[0]), len(columns)), common)
    for position, column in enumerate(columns):
        matrix[:, position] = exact_copy(column)
    return matrix
