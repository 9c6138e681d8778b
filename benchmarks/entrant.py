"""What runs inside a contender's worker."""

import time
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import Any

import numpy as np

from .arrays import Array, HostArrays, arrays_on
from .contenders import CONTENDERS, require
from .data import fingerprint, make_rows
from .program import Program
from .referee import Fit
from .results import Record
from .shapes import Shape

SHORT_CALL_SECONDS = 0.02
"""A call shorter than this is repeated for this long, since waking a process costs more than the call."""
TURN_SECONDS = 0.12
"""In a comparison, calls follow each other for this long, since a rested card runs faster than it can keep up."""


def timed(arrays: HostArrays, action: Callable[[], Any]) -> tuple[float, Any]:
    arrays.wait()
    began = time.perf_counter()
    result = action()
    arrays.wait()
    return time.perf_counter() - began, result


def steady(sample: Callable[[], float], seconds: float = SHORT_CALL_SECONDS) -> float:
    samples = [sample()]
    while sum(samples) < seconds:
        samples.append(sample())
    return median(samples)


def most_iterations(ran: Any) -> int:
    """A batch reports one count for each problem."""
    return int(np.max(ran.tolist() if hasattr(ran, "tolist") else ran))


class Entrant:
    """One contender with the rows of one shape."""

    def __init__(self, name: str, shape: Shape, arrays: HostArrays, program: Program) -> None:
        self.shape = shape
        self.arrays = arrays
        self.contender = CONTENDERS[name](arrays, program)
        require(shape.batch == 1 or self.contender.takes_batches, "it takes no batches")
        rows = make_rows(shape, arrays)
        self.fingerprint = fingerprint(rows, arrays)
        self.rows, self.start = self.contender.prepare(rows, shape)
        self.last: Fit | None = None
        self.first: Fit | None = None

    def time(self, iterations: int) -> float:
        self.last = None
        start = self.start.copy() if hasattr(self.start, "copy") else self.arrays.copy(self.start)
        seconds, self.last = timed(self.arrays, lambda: self.contender.fit(self.rows, start, iterations))
        return seconds

    def _to_host(self, values: Array, dtype: str) -> Array:
        if not isinstance(values, np.ndarray):
            values = self.arrays.get(self.arrays.cast(self.arrays.put(values), dtype))
        return np.array(values, dtype)

    def result(self) -> Fit:
        """The last result, copied to the host."""
        assert self.last is not None
        batch = self.shape.batch
        centroids = self._to_host(self.last.centroids, "float64").reshape(batch, self.shape.clusters, self.shape.dims)
        labels = None if self.last.labels is None else self._to_host(self.last.labels, "int32").reshape(batch, -1)
        return replace(self.last, centroids=centroids, labels=labels, iterations=most_iterations(self.last.iterations))


def unload(state: Record) -> None:
    if "entrant" in state:
        state.pop("entrant").contender.release()
    if "arrays" in state:
        state["arrays"].release()


def arrays_of(state: Record, device: str) -> HostArrays:
    if "arrays" not in state:
        state["arrays"] = arrays_on(device)
    arrays: HostArrays = state["arrays"]
    return arrays


def load(state: Record, name: str, shape: Shape, device: str, program: Program) -> Record:
    unload(state)
    arrays = arrays_of(state, device)
    entrant = state["entrant"] = Entrant(name, shape, arrays, program)
    arrays.wait()
    arrays.release()
    contender = entrant.contender
    return {"version": contender.version(), "precision": contender.precision, "fingerprint": entrant.fingerprint}


def run_once(state: Record, iterations: int) -> float:
    return float(state["entrant"].time(iterations))


def run_timed(state: Record, iterations: int) -> tuple[float, int]:
    entrant: Entrant = state["entrant"]
    seconds = steady(lambda: entrant.time(iterations), TURN_SECONDS)
    assert entrant.last is not None
    return seconds, most_iterations(entrant.last.iterations)


def remember(state: Record) -> None:
    state["entrant"].first = state["entrant"].result()


def outcome(state: Record) -> tuple[Fit, Record]:
    """The last result, and how it compares with the remembered one."""
    first, last = state["entrant"].first, state["entrant"].result()
    if first is None:
        return last, {}
    differing = None if last.labels is None else float(np.mean(first.labels != last.labels))
    agree = not differing and np.array_equal(first.centroids, last.centroids)
    return last, {"runs_agree": bool(agree), "labels_differ_between_runs": differing}


def centroids_after(state: Record, iterations: int) -> Fit:
    entrant: Entrant = state["entrant"]
    entrant.time(iterations)
    assert entrant.last is not None
    entrant.last.labels = None
    return entrant.result()
