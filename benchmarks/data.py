"""The rows of a shape: the same in every process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from .arrays import Array, HostArrays
from .awkward_rows import AWKWARD_ROWS
from .shapes import Shape

_VECS = {".fvecs": "<f4", ".bvecs": "u1"}
_BINS = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1"}


@contextmanager
def open_matrix(source: str) -> Iterator[Array]:
    """Opens, without reading it, the matrix in FILE or FILE:DATASET."""
    name, _, dataset = (source, "", "") if Path(source).exists() else source.rpartition(":")
    path = Path(name or source)
    if not path.is_file():
        raise ValueError(f"{source}: no such file")
    if path.suffix == ".npy":
        yield np.load(path, mmap_mode="r")
    elif path.suffix in _VECS:
        dims = int(np.fromfile(path, "<i4", 1)[0])
        yield np.memmap(path, [("dims", "<i4"), ("row", _VECS[path.suffix], (dims,))], "r")["row"]
    elif path.suffix in _BINS:
        yield np.memmap(path, _BINS[path.suffix], "r", 8, tuple(np.fromfile(path, "<u4", 2).tolist()))
    else:
        import h5py

        with h5py.File(path, "r") as file:
            matrices = [key for key, item in file.items() if getattr(item, "ndim", 0) == 2]
            chosen = dataset or (matrices[0] if len(matrices) == 1 else "train")
            if chosen not in file:
                raise ValueError(f"{path}: name a dataset as {path}:NAME; it has {', '.join(file)}")
            yield file[chosen]


def shape_of_file(source: str, clusters: int, iterations: int) -> Shape:
    """Bytes and float16 are given to every contender as float16, which holds them exactly; all else as float32."""
    with open_matrix(source) as matrix:
        if matrix.ndim != 2:
            raise ValueError(f"{source}: not a matrix")
        dtype = "float16" if np.can_cast(matrix.dtype, np.float16) else "float32"
        rows, dims = matrix.shape
    return Shape(Path(source).name, rows, dims, clusters, dtype, iterations=iterations, source=source)


def make_rows(shape: Shape, arrays: HostArrays) -> Array:
    """B x N x D."""
    if shape.source == "normal":
        return arrays.normal((shape.batch, shape.rows, shape.dims), shape.dtype)
    if shape.source in AWKWARD_ROWS:
        return AWKWARD_ROWS[shape.source](shape, arrays)[None]
    with open_matrix(shape.source) as matrix:
        if matrix.shape[0] < shape.rows or matrix.shape[1:] != (shape.dims,):
            raise ValueError(f"{shape.source} holds {matrix.shape}, but {shape.name} needs {shape.size}")
        stored = np.asarray(matrix[: shape.rows], matrix.dtype.newbyteorder("="), order="C")
    return arrays.cast(arrays.put(stored), shape.dtype)[None]


def fingerprint(rows: Array, arrays: HostArrays) -> float:
    return float(arrays.cast(rows[:, ::997], "float64").sum())
