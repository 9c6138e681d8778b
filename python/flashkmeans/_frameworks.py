"""What differs between NumPy, PyTorch, CuPy and JAX. None of the last three is imported until its array arrives."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from typing import Any

import numpy as np

Array = Any


class NumPy:
    """Also the base of the others. `like` is an array whose device is meant."""

    def scope(self, like: Array) -> Any:
        """A context in which operations on the array run on its device and keep its type."""
        return nullcontext()

    def export(self, array: Array) -> object:
        """Something that DLPack can import, and whose values are ready on `stream`."""
        return array

    def stream(self, like: Array) -> int:
        """The CUDA stream on which the framework now works. Called only for arrays on a GPU."""
        return 0

    def synchronize(self, like: Array) -> None:
        """Waits for `stream`."""

    def refuse_capture(self) -> None:
        """Raises if work on the GPU now goes into a CUDA graph."""

    def empty(self, like: Array, shape: tuple[int, ...], dtype: str) -> Array:
        return np.empty(shape, dtype)

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def dense_copy(self, array: Array, dtype: str) -> Array:
        return np.array(array, dtype=array.dtype if dtype == "bfloat16" else dtype, order="C")

    def dtype_name(self, array: Array) -> str:
        return str(array.dtype.name)

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def release_cache(self) -> None:
        """Hands unused device memory back to CUDA."""

    def memory_error(self) -> type[Exception]:
        return MemoryError


class PyTorch(NumPy):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._to_dlpack = torch.utils.dlpack.to_dlpack
        # It is not public, but spares each call the making of a Stream.
        self._raw_stream = getattr(
            torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
        )

    def export(self, array: Array) -> object:
        if array.requires_grad or array.is_neg():
            array = array.detach().resolve_neg()
        # Tensor.__dlpack__ is several times slower, only to order streams, and we work on the tensor's own.
        return self._to_dlpack(array)

    def stream(self, like: Array) -> int:
        return int(self._raw_stream(like.get_device()))

    def synchronize(self, like: Array) -> None:
        self._torch.cuda.current_stream(like.get_device()).synchronize()

    def refuse_capture(self) -> None:
        if self._torch.cuda.is_current_stream_capturing():
            raise RuntimeError("this call waits for the GPU, so a CUDA graph cannot hold it; use flashkmeans.torch")

    def empty(self, like: Array, shape: tuple[int, ...], dtype: str) -> Array:
        # Given by name, the size is parsed in half the time.
        return self._torch.empty(size=shape, dtype=getattr(self._torch, dtype), device=like.device)

    def address(self, array: Array) -> int:
        address: int = array.data_ptr()
        return address

    def dense_copy(self, array: Array, dtype: str) -> Array:
        return self.empty(array, array.shape, dtype).copy_(array.detach())

    def dtype_name(self, array: Array) -> str:
        return str(array.dtype).removeprefix("torch.")

    def to_numpy(self, array: Array) -> Array:
        return array.detach().cpu().numpy()

    def release_cache(self) -> None:
        self._torch.cuda.empty_cache()

    def memory_error(self) -> type[Exception]:
        error: type[Exception] = self._torch.cuda.OutOfMemoryError
        return error


class CuPy(NumPy):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def scope(self, like: Array) -> Any:
        return like.device

    def export(self, array: Array) -> object:
        with array.device:
            return array.__dlpack__(stream=-1)

    def stream(self, like: Array) -> int:
        with like.device:
            return int(self._cupy.cuda.get_current_stream().ptr)

    def synchronize(self, like: Array) -> None:
        with like.device:
            self._cupy.cuda.get_current_stream().synchronize()

    def empty(self, like: Array, shape: tuple[int, ...], dtype: str) -> Array:
        with like.device:
            return self._cupy.empty(shape, dtype)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def dense_copy(self, array: Array, dtype: str) -> Array:
        with array.device:
            return array.astype(array.dtype if dtype == "bfloat16" else dtype, order="C")

    def to_numpy(self, array: Array) -> Array:
        return array.get()

    def release_cache(self) -> None:
        self._cupy.get_default_memory_pool().free_all_blocks()


class Jax(NumPy):
    """JAX does not tell its streams, so its work is awaited. Outputs are new arrays, filled before anyone sees them."""

    def __init__(self, jax: Any) -> None:
        self._jax = jax

    def scope(self, like: Array) -> Any:
        return (self._jax if hasattr(self._jax, "enable_x64") else self._jax.experimental).enable_x64(True)

    def export(self, array: Array) -> object:
        return array.block_until_ready().__dlpack__()

    def empty(self, like: Array, shape: tuple[int, ...], dtype: str) -> Array:
        (device,) = like.devices()
        with self.scope(like):
            return self._jax.numpy.zeros(shape, dtype, device=device)

    def address(self, array: Array) -> int:
        return int(array.block_until_ready().unsafe_buffer_pointer())

    def dense_copy(self, array: Array, dtype: str) -> Array:
        with self.scope(array):
            return array.astype(dtype)


NUMPY = NumPy()
_OTHERS = (("torch", "Tensor", PyTorch), ("cupy", "ndarray", CuPy), ("jax", "Array", Jax))
_by_type: dict[type, NumPy] = {np.ndarray: NUMPY}


def known_framework(value: object) -> NumPy | None:
    if (framework := _by_type.get(type(value))) is not None:
        return framework
    for module_name, type_name, adapter in _OTHERS:
        module = sys.modules.get(module_name)
        if module is not None and isinstance(value, getattr(module, type_name)):
            return _by_type.setdefault(type(value), adapter(module))
    return None


def is_array(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    return type(value) in _by_type or known_framework(value) is not None


def adopt(value: object) -> tuple[Array, NumPy]:
    """The value as an array of a known framework, and that framework."""
    if (framework := _by_type.get(type(value)) or known_framework(value)) is not None:
        return value, framework
    if np.ma.is_masked(value):  # type: ignore[no-untyped-call, unused-ignore]
        raise ValueError("the array has masked values; fill them or leave their rows out")
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value), NUMPY  # type: ignore[arg-type, unused-ignore]
    return np.asarray(value), NUMPY
