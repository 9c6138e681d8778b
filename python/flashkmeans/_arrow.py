"""Arrow's columns as NumPy arrays. This is imported only when such a column arrives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flashkmeans._frameworks import Array


def import_columns(value: Any) -> tuple[list[str] | None, list[Any]]:
    """The names and columns of a table, or None and the one column that `value` is."""
    column = pa.chunked_array(value if hasattr(value, "__arrow_c_stream__") else [pa.array(value)])
    if pa.types.is_struct(column.type):
        return [field.name for field in column.type], column.flatten()
    return None, [column]


def index_columns(value: Any) -> list[str]:
    metadata = getattr(getattr(value, "schema", None), "pandas_metadata", None) or {}
    return [name for name in metadata.get("index_columns", ()) if isinstance(name, str)]


def from_pandas(series: Any, label: str) -> Any:
    try:
        column = pa.array(series)
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"{label} holds neither numbers, vectors nor text alone: {error}") from None
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def to_numpy(column: Any, label: str) -> Array | Vectors | None:
    """None if it holds neither numbers nor lists of them."""
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    element, depth = column.type, 0
    while _is_list(element):
        element, depth = element.value_type, depth + 1
    if depth == 0 and pa.types.is_dictionary(element):
        element = element.value_type
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    if not any(is_kind(element) for is_kind in kinds):
        return None
    if depth > 0:
        return Vectors(column, depth, label)
    return _numbers(column.cast(element), label, 0, 1)


class Vectors:
    """A column of lists as a matrix. Slices are checked as they are taken, so a mapped table is never copied whole."""

    def __init__(self, column: Any, depth: int, label: str) -> None:
        if len(column) == 0:
            raise ValueError(f"{label} has no rows")
        self._column = column
        self._label = label
        self._lengths: list[int] = []
        lists = column.slice(0, 1)
        for _ in range(depth):
            self._lengths.append((pc.list_value_length(lists)[0].as_py() or 0) if len(lists) else 0)
            lists = pc.list_flatten(lists)
        self.shape = (len(column), math.prod(self._lengths))

    @property
    def is_contiguous(self) -> bool:
        return bool(self._column.num_chunks == 1)

    def __getitem__(self, rows: slice) -> Array:
        first, end, _ = rows.indices(self.shape[0])
        values, in_a_row = self._column.slice(first, end - first), 1
        for length in self._lengths:
            _refuse_nulls(values, self._label, first, in_a_row)
            lengths = pc.list_value_length(values).to_numpy()
            if len(wrong := np.flatnonzero(lengths != length)):
                raise ValueError(
                    f"row {first + wrong[0] // in_a_row} of {self._label} holds a list of {lengths[wrong[0]]} values, "
                    f"but the first list has {length}"
                )
            values, in_a_row = pc.list_flatten(values), in_a_row * length
        return _numbers(values, self._label, first, in_a_row).reshape(end - first, in_a_row)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self[:]


def _is_list(kind: Any) -> bool:
    types = pa.types
    tests = (types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_list_view, types.is_large_list_view)
    return any(test(kind) for test in tests)


def _numbers(values: Any, label: str, first_row: int, in_a_row: int) -> Array:
    _refuse_nulls(values, label, first_row, in_a_row)
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string()).cast(pa.float64())  # The direct cast is not correctly rounded.
    return (values.chunk(0) if values.num_chunks == 1 else values).to_numpy(zero_copy_only=False)


def _refuse_nulls(values: Any, label: str, first_row: int, in_a_row: int) -> None:
    if values.null_count:
        index = pc.index(values.is_null(), True).as_py()
        raise ValueError(f"row {first_row + index // in_a_row} of {label} holds a missing value")
