"""Rows that are fetched slice by slice: sparse matrices, HDF5 datasets, Zarr arrays and their like."""

from __future__ import annotations

import numbers
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from flashkmeans import _core
from flashkmeans._frameworks import NUMPY, Array, adopt
from flashkmeans._values import STORED_TYPES, exact_copy, exact_type, import_in_place

_PIECE_BYTES = 1 << 20


def can_slice(value: Any) -> bool:
    """Whether it has a shape of two axes, and a slice of it is an array of rows."""
    shape: Any = getattr(value, "shape", ())
    if len(shape) != 2 or not all(isinstance(length, numbers.Integral) for length in shape):
        return False
    try:
        return shape[0] > 0 and tuple(dense(value[0:1]).shape) == (1, shape[1])
    except (TypeError, LookupError):
        return False


def dense(rows: Any) -> Array:
    array, framework = adopt(rows.toarray() if hasattr(rows, "toarray") else rows)
    return framework.to_numpy(array)


def stream_slices(value: Any, columns: Sequence[int] | None) -> _core.Operand:
    """The rows of something that `can_slice` accepts; with `columns`, only those."""
    rows, width = map(int, value.shape)
    dims = width if columns is None else len(columns)
    given_type = dense(value[0:1]).dtype
    stored_type = exact_type(given_type.name)
    turn = threading.Lock()  # The object may well seek and then read.

    def read(first: int, count: int) -> _core.Operand | None:
        with turn:
            piece = dense(value[first : first + count])
        if piece.shape != (count, width) or piece.dtype != given_type:
            raise ValueError(
                f"the slice [{first}:{first + count}] is {piece.shape} of {piece.dtype}, "
                f"but should be {(count, width)} of {given_type}"
            )
        if columns is not None:
            piece = piece[:, columns]
        return import_in_place(piece, NUMPY) or import_in_place(exact_copy(piece, first_row=first), NUMPY)

    # A slice and its converted copy.
    row_bytes = max(width * given_type.itemsize + dims * np.dtype("float64").itemsize, 1)
    chunk_rows = _chunk_rows(value)
    piece_rows = max(_PIECE_BYTES // row_bytes // chunk_rows, 1) * chunk_rows
    overhead = min(piece_rows, rows) * row_bytes
    return _core.from_callback(rows, dims, STORED_TYPES.index(stored_type), chunk_rows, piece_rows, overhead, read)


def _chunk_rows(value: Any) -> int:
    """A compressed chunk is decoded whole for any of its rows."""
    chunks = getattr(value, "chunksize", None) or getattr(value, "chunks", None)  # Dask; h5py and Zarr.
    return max(chunks[0], 1) if isinstance(chunks, tuple) and isinstance(chunks[0], int) else 1
