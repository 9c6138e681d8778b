"""Turns what the user passes into operands of the library, copying only what it cannot read as it is."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from flashkmeans import _core
from flashkmeans._columns import choose_columns
from flashkmeans._frameworks import NUMPY, Array, NumPy, adopt, is_array
from flashkmeans._reading import (
    NO_LIMITS,
    Limits,
    Reading,
    given_options,
    native_options,
    readers,
    warn,
    with_python_terms,
)
from flashkmeans._results import Result
from flashkmeans._slices import can_slice, dense, stream_slices
from flashkmeans._tables import is_table, table_matrix
from flashkmeans._values import STORED_TYPES, exact_copy, import_in_place

if TYPE_CHECKING:
    from flashkmeans._files import Input

Role = Literal["rows", "centroids", "weights"]

_TABLE_OPTIONS = {"dataset", "columns", "drop_columns", "id_column"}
_AXES = {
    "rows": ((2, 3), "x must be N x D or B x N x D"),
    "centroids": ((2, 3), "centroids must be K x D or B x K x D"),
    "weights": ((1,), "weights must have one value for each row"),
}


@dataclass(slots=True)
class Data:
    operand: _core.Operand
    framework: NumPy = NUMPY
    array: Array = None
    files: Input | None = None
    names: Sequence[str] = ()
    kept: Array = None
    """With `missing="skip"`, whether each row of the files is among the operand's. None if all are."""

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        """An output of the same framework, on the same device."""
        return self.framework.empty(self.array, shape, dtype)

    def stream(self) -> int:
        return self.framework.stream(self.array) if self.operand.gpu >= 0 else 0

    def verify_unchanged(self) -> None:
        if self.files is not None:
            self.files.verify_unchanged()

    def companion(self, other: Data) -> _core.Operand:
        """Centroids or weights for these rows, ready on their stream."""
        gpu = other.operand.gpu
        if gpu >= 0 and (other.framework is not self.framework or gpu != self.operand.gpu):
            other.framework.synchronize(other.array)
        return other.operand

    def restore_skipped_rows(self, result: Result) -> None:
        if self.kept is None:
            return
        for name, filler in (("labels", -1), ("distances", np.nan), ("nearest", -1), ("nearest_distances", np.nan)):
            if (values := getattr(result, name)) is not None:
                setattr(result, name, np.full(self.kept.shape + values.shape[1:], filler, values.dtype))
                getattr(result, name)[self.kept] = values
        if result.order is not None:
            result.order = np.flatnonzero(self.kept)[result.order]

    def weights(self, value: Any, shape: tuple[int, ...]) -> _core.Operand | None:
        if value is None:
            return None
        if self.kept is not None:
            shape = self.kept.shape
        if paths := _paths(value):
            files = _read(paths, "weights", {})
            if self.files is not None and self.kept is not None:
                if files.stored_rows != shape[0]:
                    raise ValueError(f"there are {files.stored_rows} weights for {shape[0]} rows")
                files.skip_as(self.files)
            return _core.from_source(files)
        value, framework = adopt(table_matrix(value, {}, ())[0] if is_table(value) else value)
        if tuple(value.shape) != shape:
            raise ValueError(f"weights must have one value for each row, shape {shape}, not {tuple(value.shape)}")
        if self.kept is not None:
            value = framework.to_numpy(value)[self.kept]
        elif len(shape) > 1:
            with framework.scope(value):
                value = value.reshape(-1)
        return self.companion(open_array(value, "weights"))


@dataclass(slots=True)
class Model:
    """Centroids, and what an earlier result says about them."""

    centroids: Data
    metric: str | None = "l2"
    """None if it is a result that does not say."""
    names: Sequence[str] = ()


def open_model(value: Any) -> Model:
    if is_array(value):
        return Model(open_array(value, "centroids"))
    if isinstance(value, Result):
        return Model(open_array(value.centroids, "centroids"), value.metric, value.columns or ())
    if paths := _paths(value):
        kind = readers().kind_of(os.fsencode(paths[0])) if len(paths) == 1 else ""
        reading = {"dataset": "centroids"} if kind in ("result", "checkpoint") else {}
        centroids = _load(_core.from_source(_read(paths, "centroids", reading)))
        if kind != "result":
            return Model(centroids)
        run = readers().read_run(os.fsencode(paths[0]))
        return Model(centroids, run["metric"], run["columns"])
    value = table_matrix(value, {}, ())[0] if is_table(value) else dense(value) if _is_sparse(value) else value
    return Model(open_array(value, "centroids"))


def given_prices(prices: Array, centroids: Any, shapes: Sequence[tuple[int, ...]]) -> list[float]:
    """True stands for those that come with the centroids. Empty if there are to be none."""
    if prices is None or prices is False:
        return []
    if prices is True:
        prices = centroids.prices if isinstance(centroids, Result) else None
        if (paths := _paths(centroids)) and readers().kind_of(os.fsencode(paths[0])) == "result":
            prices = np.frombuffer(readers().read_prices(os.fsencode(paths[0])))
        if prices is None or len(prices) == 0:
            raise ValueError("prices=True needs centroids that are a result with max_size or balance")
    array, framework = adopt(prices)
    if tuple(array.shape) not in shapes:
        raise ValueError(f"prices must have one value for each cluster, shape {shapes[0]}, not {tuple(array.shape)}")
    values: list[float] = framework.to_numpy(framework.dense_copy(array, "float64")).ravel().tolist()
    return values


def open_data(
    value: Any,
    reading: Reading | None = None,
    *,
    model_names: Sequence[str] = (),
    limits: Limits = NO_LIMITS,
    may_stream: bool = True,
) -> Data:
    """Rows. Named columns are put in the order of `model_names`."""
    if not reading and is_array(value):
        return open_array(value, "rows")
    options = given_options(reading or {})
    if paths := _paths(value):
        return _rows_of(_read(paths, "rows", options, model_names, limits))

    names: Sequence[str] = ()
    if is_table(value):
        of_table = {name: options.pop(name) for name in options.keys() & _TABLE_OPTIONS}
        value, names = table_matrix(value, of_table, model_names)
    for name in options.keys() - {"columns", "drop_columns"}:
        raise ValueError(f"{name} says how to read a file, but x is not a file")
    if _is_sparse(value):
        value = value.tocsr() if may_stream and value.ndim == 2 and value.shape[0] > 0 else dense(value)
    if may_stream and not is_array(value) and can_slice(value):
        return Data(stream_slices(value, choose_columns(value.shape[1], (), options)))
    if isinstance(value, (list, tuple)) and len({item.shape for item in value if getattr(item, "ndim", 0) == 2}) > 1:
        raise ValueError("a list of arrays is a batch of problems of one shape; np.concatenate makes one data set")
    array, framework = adopt(value)
    if array.ndim > 1 and (chosen := choose_columns(array.shape[-1], (), options)):
        with framework.scope(array):
            array = array[..., chosen]
    data = open_array(array, "rows")
    data.names = names
    return data


def open_array(value: Any, role: Role) -> Data:
    array, framework = adopt(value)
    axes, rule = _AXES[role]
    if array.ndim not in axes:
        raise ValueError(f"{rule}, but its shape is {tuple(array.shape)}")
    operand = import_in_place(array, framework)
    if operand is None:
        array = exact_copy(array, framework)
        operand = import_in_place(array, framework)
    if operand is None:
        raise TypeError(f"cannot read a {type(value).__name__} through DLPack")
    if role == "rows" and operand.gpu >= 0:
        framework.refuse_capture()
    return Data(operand, framework, array)


def _is_sparse(value: object) -> bool:
    return hasattr(type(value), "tocsr")


def _paths(value: object) -> Sequence[Any]:
    if isinstance(value, (str, os.PathLike)):
        return [value]
    if isinstance(value, (list, tuple)) and all(isinstance(item, (str, os.PathLike)) for item in value):
        return value
    return ()


def _read(
    paths: Sequence[Any],
    role: Role,
    reading: dict[str, Any],
    model_names: Sequence[str] = (),
    limits: Limits = NO_LIMITS,
) -> Input:
    options = native_options(reading, role, limits)
    encoded = [os.fsencode(path) for path in paths]
    opened: tuple[Input, list[str]] = with_python_terms(lambda: readers().open_files(encoded, options, model_names))
    files, notes = opened
    warn(notes)
    return files


def _rows_of(files: Input) -> Data:
    data = Data(_core.from_source(files), files=files, names=files.column_names)
    if skipped := files.skipped_rows():
        data.kept = np.ones(files.stored_rows, bool)
        data.kept[np.frombuffer(skipped, np.int64)] = False
    return data


def _load(centroids: _core.Operand) -> Data:
    stored = STORED_TYPES[centroids.source_type]
    values = np.empty(centroids.shape, "uint16" if stored == "bfloat16" else stored)
    centroids.load(NUMPY.address(values))
    if stored == "bfloat16":
        return open_array((values.astype(np.uint32) << 16).view(np.float32), "centroids")
    return open_array(values, "centroids")
