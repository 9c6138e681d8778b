"""One assignment from Python, as a model calls it: ours both ways beside flashlib's, with calls back to back."""

import importlib
import importlib.util
import math
from collections.abc import Callable
from statistics import median
from typing import Any

from .arrays import Array, HostArrays, TorchArrays
from .data import make_rows
from .entrant import arrays_of, timed
from .referee import wrong_labels
from .results import Record
from .settings import Settings
from .shapes import Shape
from .tables import Cells, is_ok, markdown, ms, of_study, percent, place_of, times, why_not, yes

STUDY = "small-calls"
WAITING, QUEUED, PEER = "flashkmeans.assign", "flashkmeans.torch.assign", "flashlib"
TURN_SECONDS = 0.1


def _calls(arrays: HostArrays, rows: Array, centroids: Array) -> dict[str, Callable[[], Array]]:
    """Those that can run here. Each returns labels."""
    library: Any = importlib.import_module("flashkmeans")
    x, c = (rows[0], centroids[0]) if len(rows) == 1 else (rows, centroids)
    device = "auto" if arrays.device == "cuda" else arrays.device
    calls = {WAITING: lambda: library.assign(x, c, device=device).labels}
    if isinstance(arrays, TorchArrays):
        operator = importlib.import_module("flashkmeans.torch").assign
        calls[QUEUED] = lambda: operator(x, c)
    if arrays.device == "cuda" and importlib.util.find_spec("flashlib"):
        peer = importlib.import_module("flashlib.primitives.kmeans").euclid_assign_triton
        calls[PEER] = lambda: peer(rows, centroids)
    return calls


def _mean_seconds(arrays: HostArrays, call: Callable[[], Array], count: int) -> float:
    def back_to_back() -> None:
        for _ in range(count):
            call()

    return timed(arrays, back_to_back)[0] / count


def small_calls(state: Record, settings: Settings, shape: Shape) -> Record:
    arrays = arrays_of(state, settings.device)
    rows = make_rows(shape, arrays)
    centroids = arrays.copy(rows[:, : shape.clusters])
    calls = _calls(arrays, rows, centroids)
    labels = {name: call().reshape(shape.batch, shape.rows) for name, call in calls.items()}
    counts = {name: math.ceil(TURN_SECONDS / _mean_seconds(arrays, call, 10)) for name, call in calls.items()}
    turns = [
        {name: _mean_seconds(arrays, call, counts[name]) for name, call in calls.items()}
        for _ in range(settings.repeats)
    ]
    ours = labels[WAITING]
    exact = arrays.cast(centroids, "float64")
    differing = {name: int((found != ours).sum()) / (shape.batch * shape.rows) for name, found in labels.items()}
    return {
        "shape": shape.record(),
        "seconds": {name: median(turn[name] for turn in turns) for name in calls},
        "labels_right": not any(wrong_labels(arrays, *problem) for problem in zip(rows, ours, exact, strict=True)),
        "same_labels": not differing.get(QUEUED),
        "peer_labels_differ": differing.get(PEER),
    }


def _row(record: Record) -> Cells:
    if not is_ok(record):
        return [f"`{record['name']}`", why_not(record)]
    shape, seconds = Shape(**record["shape"]), record["seconds"]

    def time_and_lead(name: str) -> str:
        lead = f" ({times(seconds[PEER] / seconds[name])})" if {PEER, name} <= seconds.keys() else ""
        return ms(seconds.get(name)) + lead

    cells = [shape.size, f"{shape.clusters:,}", shape.dtype, ms(seconds.get(PEER))]
    cells += [time_and_lead(QUEUED), time_and_lead(WAITING), f"{shape.target:g}x" if shape.target else ""]
    return [*cells, yes(record["labels_right"] and record["same_labels"]), percent(record["peer_labels_differ"])]


def by_study(records: list[Record]) -> dict[str, str]:
    if not (found := of_study(records, STUDY)):
        return {}
    header = ["B x N x D", "K", "Type", PEER, f"`{QUEUED}`", f"`{WAITING}`", "Target", "Ours right", f"{PEER}'s differ"]
    return {STUDY: f"{markdown(header, map(_row, found))}\n\nMilliseconds a call, on {place_of(found)}."}
