"""k-means as PyTorch operators, which only enqueue on the current stream: for `torch.compile` and CUDA graphs.

Nothing waits for the GPU, so an invalid value cannot raise. It shows in the outputs instead.
"""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import torch

from flashkmeans import _core
from flashkmeans._frameworks import PyTorch
from flashkmeans._options import Metric, whole

__all__ = ["Clustering", "assign", "fit"]

_TYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.uint8, torch.int8)
_FRAMEWORK = PyTorch(torch)
# By GPU and threads. A forked child has none of its parent's threads, so it can neither use nor destroy those queues.
_queues: dict[tuple[int, int], _core.Queue] = {}
_inherited_queues: list[_core.Queue] = []


def _set_queues_aside() -> None:
    _inherited_queues.extend(_queues.values())
    _queues.clear()


os.register_at_fork(after_in_child=_set_queues_aside)


class Clustering(NamedTuple):
    centroids: torch.Tensor
    """K x D float64, or B x K x D."""
    labels: torch.Tensor
    """N int32, or B x N."""


def assign(x: torch.Tensor, centroids: torch.Tensor, *, metric: Metric = "l2") -> torch.Tensor:
    """The labels of `flashkmeans.assign`, as int32.

    `x` is N x D or B x N x D, and `centroids` K x D or B x K x D. A row with a value that is not finite, or beyond
    1e100, gets the label -1. So do all rows of a problem with such a centroid.
    """
    return _assign_operator(x, centroids, metric)


def fit(x: torch.Tensor, init: torch.Tensor, iterations: int, *, metric: Metric = "l2") -> Clustering:
    """The centroids and labels of `flashkmeans.fit(x, init=init, max_iter=iterations, tol=0, empty="keep")`.

    A problem with a value that is not finite, or beyond 1e100, gets centroids of NaN and labels of -1.
    """
    return Clustering(*_fit_operator(x, init, iterations, metric))


def _new_labels(x: torch.Tensor, centroids: torch.Tensor, metric: str = "l2") -> torch.Tensor:
    if x.ndim not in (2, 3) or centroids.ndim not in (2, x.ndim):
        raise ValueError(
            "x and the centroids must be N x D and K x D, or B x N x D and either K x D or B x K x D, "
            f"but their shapes are {tuple(x.shape)} and {tuple(centroids.shape)}"
        )
    if x.dtype not in _TYPES or centroids.dtype not in _TYPES:
        raise TypeError(f"x and the centroids are {x.dtype} and {centroids.dtype}, but must be among {_TYPES}")
    if x.device != centroids.device:
        raise ValueError(f"x is on {x.device}, but the centroids are on {centroids.device}")
    return x.new_empty(size=x.shape[:-1], dtype=torch.int32)


def _new_clustering(
    x: torch.Tensor, init: torch.Tensor, iterations: int, metric: str = "l2"
) -> tuple[torch.Tensor, torch.Tensor]:
    labels = _new_labels(x, init)
    return x.new_empty(size=(*x.shape[:-2], *init.shape[-2:]), dtype=torch.float64), labels


def _operand(tensor: torch.Tensor) -> _core.Operand:
    operand = _core.import_array(_FRAMEWORK.export(tensor), False)
    return operand or _operand(tensor.clone(memory_format=torch.contiguous_format))


def _enqueue(
    x: torch.Tensor, start: torch.Tensor, metric: str, iterations: int | None, labels: torch.Tensor, centroids: int
) -> None:
    gpu = x.get_device()
    key = (gpu, torch.get_num_threads() if gpu < 0 else 1)
    queue = _queues.get(key) or _queues.setdefault(key, _core.Queue(*key))
    rows, given = _operand(x), _operand(start)
    call = queue.prepare(rows, given, metric, iterations)
    # PyTorch hands this memory out again only to later work on the same stream.
    workspace = x.new_empty(size=(call.workspace_bytes(),), dtype=torch.uint8)
    queue.enqueue(call, _FRAMEWORK.stream(x) if gpu >= 0 else 0, workspace.data_ptr(), labels.data_ptr(), centroids)


def _assign(x: torch.Tensor, centroids: torch.Tensor, metric: str = "l2") -> torch.Tensor:
    labels = _new_labels(x, centroids)
    _enqueue(x, centroids, metric, None, labels, 0)
    return labels


def _fit(x: torch.Tensor, init: torch.Tensor, iterations: int, metric: str = "l2") -> tuple[torch.Tensor, torch.Tensor]:
    centroids, labels = _new_clustering(x, init, iterations)
    _enqueue(x, init, metric, whole("iterations", iterations, 31), labels, centroids.data_ptr())
    return centroids, labels


# `torch.library.custom_op` would add more time to a call than a small one takes.
_library = torch.library.Library("flashkmeans", "DEF")


def _register(schema: str, kernel: Any, fake_kernel: Any) -> Any:
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, kernel, "CPU")
    _library.impl(name, kernel, "CUDA")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # No output has a gradient.
    torch.library.register_fake(f"flashkmeans::{name}", fake_kernel, lib=_library)
    return getattr(torch.ops.flashkmeans, name).default


_assign_operator = _register('assign(Tensor x, Tensor centroids, str metric="l2") -> Tensor', _assign, _new_labels)
_fit_operator = _register(
    'fit(Tensor x, Tensor init, int iterations, str metric="l2") -> (Tensor, Tensor)', _fit, _new_clustering
)
