"""What calls return and report."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from flashkmeans._frameworks import Array, adopt
from flashkmeans._reading import readers
from flashkmeans._records import Extensible

Phase = Literal["checking", "seeding", "iterating", "labelling", "training"]
_PHASES: tuple[Phase, ...] = ("checking", "seeding", "iterating", "labelling", "training")
_ITERATION_STATS = np.dtype([("inertia", "f8"), ("shift", "f8"), ("changed", "f8"), ("refilled", "i8")])
# Also their names in a result file.
_ARRAYS = ("centroids", "counts", "labels", "distances", "order", "offsets", "nearest", "nearest_distances", "prices")


class Gpu(NamedTuple):
    number: int
    name: str
    compute_capability: int
    total_memory: int


# Programs unpack these three tuples, so they stay as they are. New figures go in their subclasses.
class _MemoryPlan(NamedTuple):
    device: str
    block_rows: int
    resident_rows: int
    cached_rows: int
    streamed_rows: int
    device_bytes: int
    host_bytes: int


class _Timings(NamedTuple):
    checking: float
    seeding: float
    iterating: float
    labelling: float
    iterations: tuple[float, ...]


class _Progress(NamedTuple):
    phase: Phase
    run: int
    iteration: int
    rows_done: int
    rows_total: int
    inertia: float
    shift: float
    changed: float


class MemoryPlan(Extensible, _MemoryPlan):
    """Resident rows stay where they are computed on, cached ones in host memory; streamed ones are read again."""


class Timings(Extensible, _Timings):
    """Seconds for each phase, and for each iteration of the last run."""


class Progress(Extensible, _Progress):
    """`inertia`, `shift` and `changed` belong to the latest finished iteration."""


OnProgress = Callable[[Progress], object]


def relay(callback: OnProgress | None) -> Callable[..., bool] | None:
    if callback is None:
        return None

    def call(phase: int, *numbers: Any) -> bool:
        answer = callback(Progress._of(_PHASES[phase], *numbers))
        return answer is not False and answer is not np.False_

    return call


@dataclass(slots=True, eq=False)
class Result:
    """Arrays belong to the input's framework and device. For a batch, each has a leading axis of problems, and
    `inertia`, `iterations` and `converged` are NumPy vectors."""

    centroids: Array
    """K x D float64."""
    counts: Array
    """K int64; None if `labels` is."""
    labels: Array
    """N int32; None after mini-batch training alone with `relabel=False`."""
    distances: Array
    """N float64, squared; None without `distances=True`."""
    order: Array
    """N int64: row numbers grouped by cluster; None without `group=True`."""
    offsets: Array
    """K + 1 int64: cluster c is `order[offsets[c]:offsets[c + 1]]`."""
    _report: tuple[Any, ...] = field(repr=False)
    _run: dict[str, Any] = field(default_factory=dict, repr=False)
    """What a result file says about the run, by its names there."""
    nearest: Array = None
    """N x `nearest` int32: each row's nearest centroids, by distance and then by index; None without `nearest=`."""
    nearest_distances: Array = None
    """Their squared distances, in float64."""
    prices: Array = None
    """K float64: nearly every row's label has the least distance plus price. None without a size limit."""

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        # An older pickle lacks the newer fields, which get their defaults.
        Result.__init__(self, **state[1])

    @property
    def metric(self) -> str | None:
        """None if it comes from a pickle that did not record it."""
        return self._run.get("metric")

    @property
    def epochs(self) -> float | None:
        """Of mini-batch training. None for another method, and where each problem had its own default."""
        return self._run.get("epochs") or None

    @property
    def columns(self) -> list[str] | None:
        """The names of the D columns, if the input had any."""
        return list(self._run.get("columns", ())) or None

    @property
    def inertia(self) -> Any:
        return self._of_each_problem(0)

    @property
    def iterations(self) -> Any:
        return self._of_each_problem(1)

    @property
    def converged(self) -> Any:
        return self._of_each_problem(2)

    @property
    def history(self) -> Any:
        """A record array of `inertia`, `shift`, `changed` and `refilled` by iteration; for a batch, a list of them.

        Mini-batch training puts points of its running loss before the iterations.
        """
        histories = [np.frombuffer(problem[3], _ITERATION_STATS).view(np.recarray) for problem in self._report[0]]
        return histories if self.centroids.ndim > 2 else histories[0]

    @property
    def memory(self) -> MemoryPlan:
        return MemoryPlan._of(*self._report[1])

    @property
    def seconds(self) -> Timings:
        checking, seeding, iterating, labelling, iterations, *later = self._report[2]
        each = tuple(np.frombuffer(iterations).tolist())
        return Timings._of(checking, seeding, iterating, labelling, each, *later)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Writes the command's result file. It replaces a file that is not an earlier result only with `force`."""
        if self.centroids.ndim > 2:
            raise ValueError("a result file holds one problem; pickle a batch")
        if self.metric is None:
            raise ValueError("this result does not record its metric; save that of assign(x, result, metric=...)")
        if not force and os.path.lexists(path) and readers().kind_of(os.fsencode(path)) != "result":
            raise FileExistsError(f"{os.fspath(path)} is not an earlier result; move it away, or give force=True")
        arrays = {}
        for name in _ARRAYS:
            if getattr(self, name) is not None:
                array, framework = adopt(getattr(self, name))
                arrays[name] = np.ascontiguousarray(framework.to_numpy(array))
        _check_arrays(arrays, "the result")
        readers().write_result(os.fsencode(path), arrays, self._report, self._run)

    def _of_each_problem(self, column: int) -> Any:
        problems = self._report[0]
        return np.array([problem[column] for problem in problems]) if self.centroids.ndim > 2 else problems[0][column]


def load(path: str | os.PathLike[str]) -> Result:
    """Reads a result file of the command or of `Result.save`, whole, into NumPy arrays."""
    os.stat(path)  # A file that is not there is an OSError.
    arrays, report, run = readers().read_result(os.fsencode(path))
    _check_arrays(arrays, os.fspath(path))
    return Result(**{name: arrays.get(name) for name in _ARRAYS}, _report=report, _run=run)


def _check_arrays(arrays: dict[str, Array], owner: str) -> None:
    if len(arrays) > 1 and not {"labels", "counts"} <= arrays.keys():
        raise ValueError(f"{owner} must have both labels and counts, or only centroids")
    if ("nearest" in arrays) != ("nearest_distances" in arrays):
        raise ValueError(f"{owner} must have both nearest and nearest_distances, or neither")
    listed = arrays["nearest"].shape[-1] if "nearest" in arrays else 0
    rows, clusters = len(arrays.get("labels", ())), len(arrays["centroids"])
    expected = {
        "centroids": ("float64", (clusters, arrays["centroids"].shape[-1])),
        "counts": ("int64", (clusters,)),
        "labels": ("int32", (rows,)),
        "distances": ("float64", (rows,)),
        "order": ("int64", (int(np.sum(arrays.get("counts", 0))),)),
        "offsets": ("int64", (clusters + 1,)),
        "nearest": ("int32", (rows, listed)),
        "nearest_distances": ("float64", (rows, listed)),
        "prices": ("float64", (clusters,)),
    }
    for name, array in arrays.items():
        dtype, shape = expected[name]
        if array.dtype != dtype or array.shape != shape:
            raise ValueError(f"{name} of {owner} must be {shape} of {dtype}, not {array.shape} of {array.dtype}")
