"""Exact search: labelling with and without the lower bound, awkward rows, nearest centroids, and seeding."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from .arrays import Array, HostArrays
from .contenders import fit_plan, require
from .entrant import steady, timed
from .referee import TOLERANCE, wrong_labels
from .results import Record
from .settings import Settings
from .shapes import M, Shape
from .studies import Bench

ASSIGN = [
    Shape("sift-64k", 8 * M, 128, 65536, source="sift"),
    Shape("tokens-64k", 8 * M, 384, 65536, source="tokens"),
    Shape("tokens-1m", 4 * M, 384, M, source="tokens"),
    Shape("lines-16k", 3 * M, 384, 16384, source="lines"),
    Shape("patch-4k", M, 768, 4096, source="patch"),
    Shape("normal-1.1m", 2 * M, 128, 1_100_000),
]
AWKWARD = [
    Shape("normal-1k", M, 128, 1024, "float32"),
    Shape("far-groups", M, 128, 1024, "float32", source="far-groups"),
    Shape("flag-column", M, 128, 1024, "float32", source="flag-column"),
    Shape("plane", 4 * M, 2, 16384, "float32", source="uniform"),
]
NEAREST = [Shape("sift-8k", M, 128, 8192, source="sift")]
SEEDING = [Shape("sift-seeds", 8 * M, 128, M, source="sift")]
CASES = [*ASSIGN, *AWKWARD, *NEAREST, *SEEDING]

SWITCHES = ("off", "auto")
LIST_LENGTHS = (2, 10)
UNTRAINED_CLUSTERS = M
"""From this many on, the centroids are the first rows."""
SLOW_SECONDS = 1.0
CHECKED_LABELS, CHECKED_LISTS = 8192, 2048


def shrunk(shape: Shape, factor: int) -> Shape:
    if factor == 1:
        return shape
    clusters = max(shape.clusters // factor, 2 * max(LIST_LENGTHS))
    return replace(shape, name=f"{shape.name}/{factor}", rows=max(shape.rows // factor, clusters), clusters=clusters)


class Turns:
    """Times calls in turns, since a GPU at its power limit slows down, and keeps each one's first and last result."""

    def __init__(self, bench: Bench, calls: Mapping[str, Callable[[], Any]]) -> None:
        self.first_seconds: dict[str, float] = {}
        self.first: dict[str, Any] = {}
        for name, call in calls.items():
            self.first_seconds[name], self.first[name] = timed(bench.arrays, call)
        self.last = dict(self.first)

        def again(name: str) -> float:
            seconds, self.last[name] = timed(bench.arrays, calls[name])
            return seconds

        later: dict[str, list[float]] = {name: [] for name in calls}
        for turn in range(bench.settings.repeats):
            for name, runs in list(later.items())[:: 1 if turn % 2 else -1]:
                # A slow call is made once more, or with the search off not again.
                if self.first_seconds[name] < SLOW_SECONDS or (turn == 0 and name != "off"):
                    runs.append(steady(partial(again, name)))
        self.later_seconds = {name: median(runs) if runs else None for name, runs in later.items()}

    def same_labels(self) -> bool:
        one, *others = (result.labels for result in (*self.first.values(), *self.last.values()))
        return all(bool((labels == one).all()) for labels in others)

    def record(self) -> Record:
        return {
            "first_seconds": self.first_seconds,
            "later_seconds": self.later_seconds,
            "same_labels": self.same_labels(),
        }


def _bench(state: Record, settings: Settings, shape: Shape) -> Bench:
    require(shape.batch == 1, "it takes one problem")
    return Bench(state, settings, shape)


def _centroids(bench: Bench) -> Array:
    if bench.shape.clusters >= UNTRAINED_CLUSTERS:
        return bench.rows[: bench.shape.clusters]
    return bench.fit(bench.plan())[1].centroids


def _sample(bench: Bench, count: int) -> Array:
    rows = bench.shape.rows
    return bench.arrays.put(np.random.default_rng(0).choice(rows, min(count, rows), replace=False))


def _labels_right(bench: Bench, labels: Array, centroids: Array) -> bool:
    sample = _sample(bench, CHECKED_LABELS)
    return wrong_labels(bench.arrays, bench.rows[sample], labels[sample], centroids) == 0


def lists_right(rows: Array, centroids: Array, nearest: Array, distances: Array) -> bool:
    """Of NumPy arrays: the distances are those of the listed centroids and in order, and no other is nearer."""
    if nearest.min() < 0 or nearest.max() >= len(centroids):
        return False
    host = HostArrays()
    norms = (centroids * centroids).sum(1)
    step = max(1, host.block_cells // max(centroids.shape))
    for span in (slice(first, first + step) for first in range(0, len(rows), step)):
        scores = host.scores(rows[span], centroids, norms)
        np.put_along_axis(scores, nearest[span], np.inf, 1)
        with_runner_up = np.column_stack([nearest[span], scores.argmin(1)])
        true = ((rows[span, None] - centroids[with_runner_up]) ** 2).sum(2)
        if not np.allclose(distances[span], true[:, :-1], rtol=TOLERANCE, atol=0):
            return False
        if (true[:, -2] > true[:, -1] * (1 + TOLERANCE)).any():
            return False
    steps = np.diff(distances)
    return bool(((steps > 0) | ((steps == 0) & (np.diff(nearest) > 0))).all())


def assignment(state: Record, settings: Settings, shape: Shape) -> Record:
    bench = _bench(state, settings, shape)
    centroids = _centroids(bench)
    plans = {switch: bench.plan(tuning={"search": switch}) for switch in SWITCHES}
    turns = Turns(bench, {switch: partial(plan.assign, bench.rows, centroids) for switch, plan in plans.items()})
    return bench.record(**turns.record(), labels_right=_labels_right(bench, turns.last["auto"].labels, centroids))


def awkward(state: Record, settings: Settings, shape: Shape) -> Record:
    """Whole fits from one seeded start, whose seeding is not timed."""
    bench = _bench(state, settings, shape)
    start = bench.plan().fit(bench.rows, shape.clusters, max_iter=0).centroids
    fits = {switch: partial(fit_plan, bench.plan(tuning={"search": switch}), bench.rows, start) for switch in SWITCHES}
    turns = Turns(bench, {switch: partial(fit, shape.iterations) for switch, fit in fits.items()})
    result = turns.last["auto"]
    before = fits["auto"](result.iterations - 1).centroids if result.iterations > 1 else start
    right = _labels_right(bench, result.labels, before)
    return bench.record(**turns.record(), iterations=int(result.iterations), labels_right=right)


def nearest(state: Record, settings: Settings, shape: Shape) -> Record:
    """The calls go by the length of their lists. That of "1" is a label with its distance."""
    require(shape.clusters > max(LIST_LENGTHS), f"it needs over {max(LIST_LENGTHS)} clusters")
    bench = _bench(state, settings, shape)
    centroids = _centroids(bench)
    asks: dict[str, Record] = {"1": {"distances": True}} | {str(n): {"nearest": n} for n in LIST_LENGTHS}
    turns = Turns(bench, {n: partial(bench.plan().assign, bench.rows, centroids, **ask) for n, ask in asks.items()})

    arrays, sample = bench.arrays, _sample(bench, CHECKED_LISTS)
    rows, centres = (arrays.get(arrays.cast(values, "float64")) for values in (bench.rows[sample], centroids))
    lists = [(turns.last[str(n)].nearest, turns.last[str(n)].nearest_distances) for n in LIST_LENGTHS]
    lists.append((turns.last["1"].labels[:, None], turns.last["1"].distances[:, None]))
    right = all(lists_right(rows, centres, arrays.get(ids[sample]), arrays.get(far[sample])) for ids, far in lists)
    return bench.record(**turns.record(), labels_right=right)


def seeding(state: Record, settings: Settings, shape: Shape) -> Record:
    """One call each way, which seeds and then labels. Only the seeding is timed."""
    bench = _bench(state, settings, shape)
    off, automatic = (
        bench.plan(tuning={"search": switch}).fit(bench.rows, shape.clusters, max_iter=0) for switch in SWITCHES
    )
    return bench.record(
        seconds={"off": off.seconds.seeding, "auto": automatic.seconds.seeding},
        same_labels=bool((off.centroids == automatic.centroids).all() and (off.labels == automatic.labels).all()),
        labels_right=_labels_right(bench, automatic.labels, automatic.centroids),
    )


PARTS: dict[str, tuple[Callable[..., Record], list[Shape]]] = {
    "search": (assignment, ASSIGN),
    "search-awkward": (awkward, AWKWARD),
    "nearest": (nearest, NEAREST),
    "search-seeding": (seeding, SEEDING),
}
"""By the name of their records and tables. A shape that is none of the cases goes to all of them."""
