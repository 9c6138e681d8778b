"""Tables and columns of pandas, Polars and Arrow, as matrices."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from flashkmeans._columns import choose_columns, match_columns, warn_of_doubtful_names
from flashkmeans._frameworks import Array
from flashkmeans._reading import warn
from flashkmeans._values import exact_copy, exact_type

_MOST_LISTED = 8


class _Table(NamedTuple):
    width: int
    names: list[str]
    """Empty if the columns have none."""
    column: Callable[[int, str], Any]
    """By position and label: an array of numbers, a matrix of vectors, or None if it holds neither."""


def is_table(value: object) -> bool:
    """A single column counts too."""
    return _is_pandas(value) or hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")


def table_matrix(value: Any, reading: dict[str, Any], model_names: Sequence[str]) -> tuple[Any, list[str]]:
    """An array, or something with row slices, and the names of its columns."""
    table = _open(value)
    if "dataset" in reading:
        if reading["dataset"] not in table.names:
            raise ValueError(f"x has no column '{reading['dataset']}'; it has {table.names[:_MOST_LISTED]}")
        reading = {**reading, "columns": [reading["dataset"]]}
    chosen = choose_columns(table.width, table.names, reading) or list(range(table.width))
    matched = match_columns(chosen, table.names, model_names)
    is_explicit = matched is not None or "columns" in reading

    def label(column: int) -> str:
        return f"column '{table.names[column]}'" if table.names else f"column {column}" if table.width > 1 else "x"

    def labels(columns: list[int]) -> str:
        more = f" and {len(columns) - _MOST_LISTED} more" if len(columns) > _MOST_LISTED else ""
        return ", ".join(map(label, columns[:_MOST_LISTED])) + more

    chosen = matched or chosen
    values = {column: table.column(column, label(column)) for column in chosen}
    usable = [column for column in chosen if values[column] is not None]
    others = [column for column in chosen if values[column] is None]
    vectors = [column for column in usable if len(values[column].shape) > 1]
    if not usable or (others and is_explicit):
        raise TypeError(f"there are no numbers or vectors in {labels(others) or 'x'}")
    if len(vectors) > 1 or (vectors and is_explicit and len(chosen) > 1):
        raise ValueError(f"a column of vectors is read alone; choose one with dataset=: {labels(vectors)}")
    if vectors:
        if len(chosen) > 1:
            warn([f"x: {labels(vectors)} holds vectors, so the other columns are left out"])
        matrix = values[vectors[0]]
        return (matrix[:] if matrix.is_contiguous else matrix), []
    if not table.names and getattr(value, "ndim", 1) == 1:
        return values[0], []

    if others:
        warn([f"x: left out as not numbers: {labels(others)}"])
    if table.names and not is_explicit and len(usable) > 1:
        warn_of_doubtful_names(usable, table.names)
    names = [table.names[column] for column in usable] if table.names else []
    if _is_pandas(value) and usable == list(range(table.width)) and _has_one_numpy_type(value):
        matrix = value.to_numpy()  # Often without a copy.
    else:
        matrix = _side_by_side([values[column] for column in usable])
    return matrix, names if len(set(names)) == len(names) and all(names) else []


def _is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.DataFrame, pandas.Series))


def _has_one_numpy_type(frame: Any) -> bool:
    first, *others = set(frame.dtypes)
    return not others and isinstance(first, np.dtype) and first.kind != "O"


def _open(value: Any) -> _Table:
    if not _is_pandas(value):
        from flashkmeans import _arrow

        names, columns = _arrow.import_columns(value)
        return _Table(len(columns), names or [], lambda column, label: _arrow.to_numpy(columns[column], label))
    series = [value] if value.ndim == 1 else [column for _, column in value.items()]
    named = value.ndim == 2 and all(isinstance(name, str) for name in value.columns)
    return _Table(len(series), list(value.columns) if named else [], lambda at, label: _from_pandas(series[at], label))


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
