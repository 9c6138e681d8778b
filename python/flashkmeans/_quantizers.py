"""Product and residual quantizers."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from flashkmeans import _core
from flashkmeans._engines import release_idle_engines
from flashkmeans._frameworks import Array, adopt
from flashkmeans._inputs import Data, open_array, open_model
from flashkmeans._kmeans import Plan, open_rows, resources_of, retry_if_memory_is_short, split_init
from flashkmeans._options import Empty, Method, limit_options, method_options, training_options, whole
from flashkmeans._reading import Reading, Unpack, readers, warn
from flashkmeans._results import OnProgress, relay

_Self = TypeVar("_Self", bound="_Quantizer")


@dataclass(frozen=True, slots=True)
class QuantizerStats:
    error: float
    """The mean squared distance of a row from its decoded code."""
    counts: NDArray[np.int64]
    """codebooks x K: the rows that use each code."""


class _Quantizer:
    _kind: ClassVar[str]
    # An older pickle has none of these.
    _columns: Sequence[str] = ()
    _sizes: tuple[int, ...] = ()
    _rotation: NDArray[np.float64] | None = None
    coarse: NDArray[np.float64] | None = None
    beam = 1
    rotate = False
    balance: float | None = None
    """That of `train`. None makes `encode` give every row its nearest codes."""
    _balanced_rows = 0

    def __init__(self, codebooks: int, k: int = 256, *, coarse: Array = None) -> None:
        self.codebooks = whole("codebooks", codebooks)
        self.k = whole("k", k)
        self._centroids: NDArray[np.float64] | None = None
        if coarse is None:
            return
        model = open_model(coarse)
        if model.metric not in ("l2", None):
            warn([f'coarse was made with metric="{model.metric}"; a quantizer uses "l2"'])
        self.coarse = _float64("coarse", model.centroids.array, "K x D")
        self._columns = model.names

    @classmethod
    def from_centroids(cls: type[_Self], centroids: Array, *, rotation: Array = None, **options: Any) -> _Self:
        """A quantizer with these codebooks, shaped as `centroids` is. `options` are those of the class."""
        array = _float64("centroids", centroids, "codebooks x K x D")
        quantizer = cls(len(array), **{"k": array.shape[1], **options})
        if quantizer.k != array.shape[1]:
            raise ValueError(f"the largest k is {quantizer.k}, but the codebooks have {array.shape[1]} centroids")
        quantizer._centroids = array
        if rotation is not None:
            quantizer._rotation = _float64("rotation", rotation, "D x D")
            quantizer.rotate = True
        return quantizer

    @classmethod
    def load(cls: type[_Self], path: str | os.PathLike[str]) -> _Self:
        """The quantizer in a file of `flashkmeans quantize`. The file's codes are not read."""
        os.stat(path)  # A file that is not there is an OSError.
        stored = readers().read_quantizer(os.fsencode(path))
        if stored["kind"] != cls._kind:
            raise ValueError(f"{os.fspath(path)} holds a {stored['kind']} quantizer, not a {cls._kind} one")
        rotation, coarse = (
            np.frombuffer(stored[name]).reshape(-1, stored["dims"]) if stored[name] else None
            for name in ("rotation", "coarse")
        )
        centroids = np.frombuffer(stored["centroids"]).reshape(stored["shape"])
        quantizer = cls.from_centroids(centroids, rotation=rotation, coarse=coarse)
        quantizer._sizes = tuple(stored["sizes"]) if min(stored["sizes"]) < quantizer.k else ()
        quantizer.beam, quantizer._columns = stored["beam"], stored["columns"]
        quantizer.balance, quantizer._balanced_rows = stored["balance"] or None, stored["balanced_rows"]
        return quantizer

    @property
    def sizes(self) -> tuple[int, ...]:
        """The centroids in each codebook. `k` is the most."""
        return self._sizes or (self.k,) * self.codebooks

    @property
    def rotation(self) -> NDArray[np.float64] | None:
        """D x D. The codebooks cover a row, less its coarse centroid, times this matrix."""
        return self._rotation

    @property
    def centroids(self) -> NDArray[np.float64]:
        """codebooks x K x the width of a codebook. A smaller codebook is padded with zeros."""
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
        refine: int = 0,
        balance: float | None = None,
        on_progress: OnProgress | None = None,
        device: str | Plan = "auto",
        **reading: Unpack[Reading],
    ) -> _Self:
        """Makes each codebook what `flashkmeans.fit` gives with these options on its columns or residuals.

        `refine` rounds follow, each of which encodes the rows and refits all codebooks together.

        With `balance`, no code takes more than that times the mean share of these rows. `encode` keeps that limit,
        and raises it in proportion for more rows.
        """
        seeding, model = split_init(init)
        data = open_rows(x, reading, self._columns if self.coarse is not None else (), device)
        rows, dims = _matrix_shape(data)
        options = training_options(rows, tol=tol, seed=seed, n_init=n_init, empty=empty, frozen=frozen, sample=sample)
        options |= method_options(method, epochs, max_iter) | limit_options(None, balance)
        start = data.companion(model.centroids) if model else None
        settings = _core.make_settings(
            self.k, seeding, start, weights=data.weights(weights, (rows,)), on_progress=relay(on_progress), **options
        )
        rounds = whole("refine", refine, 31)
        native = self._native(device, data.stream(), dims)
        release_idle_engines()  # Training plans its memory anew, from what is free.
        retry_if_memory_is_short(data, lambda: native.train(data.operand, settings, self.rotate, rounds))
        data.verify_unchanged()
        self._centroids = np.frombuffer(native.centroids()).reshape(self.codebooks, self.k, -1).copy()
        self._rotation = np.frombuffer(native.rotation()).reshape(dims, dims).copy() if self.rotate else None
        self.balance, self._balanced_rows = options.get("balance"), native.balanced_rows()
        self._columns = data.names or (self._columns if self.coarse is not None else ())
        return self

    def encode(
        self,
        x: Array,
        *,
        on_progress: OnProgress | None = None,
        device: str | Plan = "auto",
        **reading: Unpack[Reading],
    ) -> Array:
        """N x codebooks codes on the device of `x`: uint8 if `k` is at most 256, and uint16 above.

        With coarse centroids, the pair of those codes and each row's int32 label.
        """
        if reading.get("missing") == "skip":
            raise ValueError('missing="skip" is for training only, since every row needs a code')
        data = open_rows(x, reading, self._columns, device)
        rows, _ = _matrix_shape(data)
        native = self._trained(device, data.stream())
        settings = _core.make_settings(on_progress=relay(on_progress))
        codes = data.empty((rows, self.codebooks), self._code_type)
        labels = None if self.coarse is None else data.empty((rows,), "int32")
        addresses = data.framework.address(codes), 0 if labels is None else data.framework.address(labels)
        retry_if_memory_is_short(data, lambda: native.encode(data.operand, settings, *addresses))
        data.verify_unchanged()
        return codes if labels is None else (codes, labels)

    def evaluate(
        self,
        x: Array,
        *,
        on_progress: OnProgress | None = None,
        device: str | Plan = "auto",
        **reading: Unpack[Reading],
    ) -> QuantizerStats:
        """Encodes the rows, and keeps only their error and how often each code is used."""
        data = open_rows(x, reading, self._columns, device)
        _matrix_shape(data)
        native = self._trained(device, data.stream())
        settings = _core.make_settings(on_progress=relay(on_progress))
        counts = np.empty((self.codebooks, self.k), np.int64)
        error = retry_if_memory_is_short(data, lambda: native.evaluate(data.operand, settings, counts.ctypes.data))
        data.verify_unchanged()
        return QuantizerStats(error, counts)

    def decode(self, codes: Array, labels: Array = None, *, dtype: Literal["float32", "float64"] = "float32") -> Array:
        """The N x D rows that the codes stand for, on the device of `codes`.

        A residual quantizer also takes the first few columns of its codes. Coarse centroids need the `labels`.
        """
        codes, framework = adopt(codes)
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype is {dtype}, but must be float32 or float64")
        given_type = framework.dtype_name(codes)
        fewest = 1 if self._kind == "residual" else self.codebooks
        if given_type != self._code_type or codes.ndim != 2 or not fewest <= codes.shape[1] <= self.codebooks:
            raise ValueError(
                f"codes must be N x {self.codebooks} of {self._code_type}, not {tuple(codes.shape)} of {given_type}"
            )
        codes = framework.dense_copy(codes, self._code_type)
        if labels is not None:
            labels, own = adopt(labels)
            if own is not framework or own.dtype_name(labels) != "int32" or tuple(labels.shape) != (len(codes),):
                raise ValueError(f"labels must be {len(codes)} of int32, in the same kind of array as the codes")
            labels = framework.dense_copy(labels, "int32")
            if getattr(labels, "device", None) != getattr(codes, "device", None):
                raise ValueError("labels must be on the device of the codes")
        rows = framework.empty(codes, (len(codes), self.dims), np.dtype(dtype).name)
        output = open_array(rows, "rows")
        on_gpu = output.operand.gpu >= 0
        native = self._trained("auto" if on_gpu else "cpu", output.stream())
        addresses = framework.address(codes), 0 if labels is None else framework.address(labels)
        native.decode(*addresses, len(codes), codes.shape[1], rows.dtype.itemsize == 4, framework.address(rows), on_gpu)
        return rows

    def __repr__(self) -> str:
        options = [f"codebooks={self.codebooks}", f"k={self._sizes or self.k}"]
        options += [f"beam={self.beam}"] if self.beam != 1 else []
        options += ["rotate=True"] if self.rotate else []
        options += [] if self.coarse is None else [f"coarse=<{len(self.coarse)} centroids>"]
        return f"{type(self).__name__}({', '.join(options)})"

    @property
    def _code_type(self) -> str:
        return "uint8" if self.k <= 256 else "uint16"

    def _native(self, device: str | Plan, stream: int, dims: int) -> _core.Quantizer:
        if not 1 <= self.codebooks <= 65536:
            raise ValueError(f"codebooks is {self.codebooks}, but a quantizer needs 1 to 65536")
        beam = whole("beam", self.beam, 31)
        native = _core.make_quantizer(resources_of(device), stream, self._kind, dims, self.sizes, beam)
        if self.coarse is not None:
            if self.coarse.shape[1] != dims:
                raise ValueError(f"the coarse centroids have {self.coarse.shape[1]} columns, not {dims}")
            native.set_coarse_centroids(self.coarse)
        return native

    def _trained(self, device: str | Plan, stream: int) -> _core.Quantizer:
        native = self._native(device, stream, self.dims)
        native.set_centroids(self.centroids)
        native.set_balance(limit_options(None, self.balance).get("balance", 0.0), self._balanced_rows)
        if self._rotation is not None:
            native.set_rotation(self._rotation)
        return native


class ProductQuantizer(_Quantizer):
    """Cuts the columns into `codebooks` equal slices, and codes each slice by the nearest of its `k` centroids.

    Args:
        rotate: Learn an orthogonal rotation of the rows first (OPQ).
        coarse: Centroids as an array, a result or a path. The codes are of what the nearest of them leaves (IVF-PQ).
    """

    _kind = "product"

    def __init__(self, codebooks: int, k: int = 256, *, rotate: bool = False, coarse: Array = None) -> None:
        super().__init__(codebooks, k, coarse=coarse)
        self.rotate = bool(rotate)


class ResidualQuantizer(_Quantizer):
    """Codes a row by the nearest of `k` centroids, then what is left of it, `codebooks` times in all.

    Args:
        k: One number, or one for each level.
        beam: The partial codes kept at each level. 1 is greedy. It may be changed at any time.
        coarse: Centroids as an array, a result or a path. The codes are of what the nearest of them leaves.
    """

    _kind = "residual"

    def __init__(self, codebooks: int, k: int | Sequence[int] = 256, *, beam: int = 1, coarse: Array = None) -> None:
        sizes = [whole("k", size) for size in np.ravel(k).tolist()]
        super().__init__(codebooks, max(sizes, default=0), coarse=coarse)
        if np.ndim(k) > 0:
            if len(sizes) != self.codebooks:
                raise ValueError(f"k has {len(sizes)} sizes for {self.codebooks} codebooks")
            self._sizes = tuple(sizes)
        self.beam = whole("beam", beam, 31)


def _float64(name: str, values: Array, axes: str) -> NDArray[np.float64]:
    array, framework = adopt(values)
    if array.ndim != len(axes.split(" x ")):
        raise ValueError(f"{name} must be {axes}, but their shape is {tuple(array.shape)}")
    copy: NDArray[np.float64] = framework.to_numpy(framework.dense_copy(array, "float64"))
    return copy


def _matrix_shape(data: Data) -> list[int]:
    shape = data.operand.shape
    if len(shape) != 2:
        raise ValueError(f"x must be N x D, but its shape is {tuple(shape)}")
    return shape
