"""Product and residual quantizers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from flashkmeans import _core
from flashkmeans._engines import release_idle_engines
from flashkmeans._frameworks import Array, adopt
from flashkmeans._inputs import Data, open_array
from flashkmeans._kmeans import Plan, open_rows, resources_of, retry_if_memory_is_short, split_init
from flashkmeans._options import Empty, Method, method_options, training_options, whole
from flashkmeans._reading import Reading, Unpack
from flashkmeans._results import OnProgress, relay

_Self = TypeVar("_Self", bound="_Quantizer")


class _Quantizer:
    _kind: ClassVar[str]
    _columns: Sequence[str] = ()  # An older pickle has none.

    def __init__(self, codebooks: int, k: int = 256) -> None:
        self.codebooks = whole("codebooks", codebooks)
        self.k = whole("k", k)
        self._centroids: NDArray[np.float64] | None = None

    @classmethod
    def from_centroids(cls: type[_Self], centroids: Array) -> _Self:
        """A quantizer with these codebooks, shaped as `centroids` is."""
        array, framework = adopt(centroids)
        if array.ndim != 3:
            raise ValueError(f"centroids must be codebooks x K x D, but their shape is {tuple(array.shape)}")
        quantizer = cls(*array.shape[:2])
        quantizer._centroids = framework.to_numpy(framework.dense_copy(array, "float64"))
        return quantizer

    @property
    def centroids(self) -> NDArray[np.float64]:
        """codebooks x K x the width of a codebook."""
        if self._centroids is None:
            raise ValueError("the quantizer has not been trained")
        return self._centroids

    @property
    def dims(self) -> int:
        return int(self.centroids.shape[2]) * (self.codebooks if self._kind == "product" else 1)

    def train(
        self: _Self,
        x: Array,
        *,
        method: Method = "lloyd",
        epochs: float | None = None,
        init: str | Array = "kmeans++",
        max_iter: int | None = None,
        tol: float = 1e-4,
        seed: int = 0,
        n_init: int = 1,
        weights: Array = None,
        empty: Empty = "farthest",
        frozen: int = 0,
        sample: float | str | None = None,
        on_progress: OnProgress | None = None,
        device: str | Plan = "auto",
        **reading: Unpack[Reading],
    ) -> _Self:
        """Makes each codebook what `flashkmeans.fit` gives with these options on its columns or residuals."""
        seeding, model = split_init(init)
        data = open_rows(x, reading, (), device)
        rows, dims = _matrix_shape(data)
        options = training_options(rows, tol=tol, seed=seed, n_init=n_init, empty=empty, frozen=frozen, sample=sample)
        options |= method_options(method, epochs, max_iter)
        start = data.companion(model.centroids) if model else None
        settings = _core.make_settings(
            self.k, seeding, start, weights=data.weights(weights, (rows,)), on_progress=relay(on_progress), **options
        )
        native = self._native(device, data.stream(), dims)
        release_idle_engines()  # Training plans its memory anew, from what is free.
        retry_if_memory_is_short(data, lambda: native.train(data.operand, settings))
        data.verify_unchanged()
        self._centroids = np.frombuffer(native.centroids()).reshape(self.codebooks, self.k, -1).copy()
        self._columns = data.names
        return self

    def encode(self, x: Array, *, device: str | Plan = "auto", **reading: Unpack[Reading]) -> Array:
        """N x codebooks codes on the device of `x`: uint8 if `k` is at most 256, and uint16 above."""
        if reading.get("missing") == "skip":
            raise ValueError('missing="skip" is for training only, since every row needs a code')
        data = open_rows(x, reading, self._columns, device)
        rows, _ = _matrix_shape(data)
        native = self._trained(device, data.stream())
        codes = data.empty((rows, self.codebooks), self._code_type)
        retry_if_memory_is_short(data, lambda: native.encode(data.operand, data.framework.address(codes)))
        data.verify_unchanged()
        return codes

    def decode(self, codes: Array, *, dtype: Literal["float32", "float64"] = "float32") -> Array:
        """The N x D rows that the codes stand for, on the device of `codes`."""
        codes, framework = adopt(codes)
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype is {dtype}, but must be float32 or float64")
        given_type = framework.dtype_name(codes)
        if given_type != self._code_type or codes.ndim != 2 or codes.shape[1] != self.codebooks:
            raise ValueError(
                f"codes must be N x {self.codebooks} of {self._code_type}, not {tuple(codes.shape)} of {given_type}"
            )
        codes = framework.dense_copy(codes, self._code_type)
        rows = framework.empty(codes, (len(codes), self.dims), np.dtype(dtype).name)
        output = open_array(rows, "rows")
        on_gpu = output.operand.gpu >= 0
        native = self._trained("auto" if on_gpu else "cpu", output.stream())
        native.decode(framework.address(codes), len(codes), rows.dtype.itemsize == 4, framework.address(rows), on_gpu)
        return rows

    def __repr__(self) -> str:
        return f"{type(self).__name__}(codebooks={self.codebooks}, k={self.k})"

    @property
    def _code_type(self) -> str:
        return "uint8" if self.k <= 256 else "uint16"

    def _native(self, device: str | Plan, stream: int, dims: int) -> _core.Quantizer:
        return _core.make_quantizer(resources_of(device), stream, self._kind, dims, self.codebooks, self.k)

    def _trained(self, device: str | Plan, stream: int) -> _core.Quantizer:
        native = self._native(device, stream, self.dims)
        native.set_centroids(self.centroids)
        return native


class ProductQuantizer(_Quantizer):
    """Cuts the columns into `codebooks` equal slices, and codes each slice by the nearest of its `k` centroids."""

    _kind = "product"


class ResidualQuantizer(_Quantizer):
    """Codes a row by the nearest of `k` centroids, then what is left of it, `codebooks` times in all."""

    _kind = "residual"


def _matrix_shape(data: Data) -> list[int]:
    shape = data.operand.shape
    if len(shape) != 2:
        raise ValueError(f"x must be N x D, but its shape is {tuple(shape)}")
    return shape
