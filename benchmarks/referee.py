"""Judges the contenders' results in float64."""

import time
from dataclasses import dataclass

from .arrays import Array, HostArrays
from .lloyd import Lloyd
from .results import Record

TOLERANCE = 1e-12
"""Relative room for the order in which float64 terms are added."""


def wrong_labels(arrays: HostArrays, rows: Array, labels: Array, centroids: Array) -> int:
    """How many rows of one problem have a nearer centroid than that of their label."""
    labels = arrays.cast(labels, "int64")
    if int(labels.min()) < 0 or int(labels.max()) >= len(centroids):
        raise ValueError("a label is not the index of a centroid")
    lloyd = Lloyd(arrays, "float64")
    nearest = lloyd.assign(rows, centroids)
    other = nearest != labels
    claimed = lloyd.distances(rows[other], labels[other], centroids)
    best = lloyd.distances(rows[other], nearest[other], centroids)
    return int((claimed > best * (1 + TOLERANCE)).sum())


@dataclass
class Fit:
    centroids: Array
    iterations: int
    labels: Array | None = None
    relabelled: bool = False
    """Whether the labels belong to `centroids` rather than to the centroids before the last update."""


class Referee:
    """Rows, labels and centroids all have the batch as their first axis."""

    def __init__(self, rows: Array, clusters: int, arrays: HostArrays) -> None:
        self.rows = rows
        self.start = rows[:, :clusters]
        self.arrays = arrays
        self.lloyd = Lloyd(arrays, "float64")
        self.step_seconds = 0.0
        self.truth: list[tuple[Array, Array]] = []
        self.truth_relabelled: list[Array] = []

    def _problems(self, fit: Fit) -> list[tuple[Array, Array]]:
        centroids = self.arrays.cast(self.arrays.put(fit.centroids), "float64")
        if fit.labels is None:
            return [(self.lloyd.assign(x, c), c) for x, c in zip(self.rows, centroids, strict=True)]
        labels = self.arrays.cast(self.arrays.put(fit.labels), "int64")
        if int(labels.min()) < 0 or int(labels.max()) >= centroids.shape[1]:
            raise ValueError("a label is not the index of a centroid")
        return list(zip(labels, centroids, strict=True))

    def check_last_step(self, fit: Fit, before: Fit | None) -> Record:
        """Repeats the last iteration on every row, from the centroids of a run that stopped one iteration earlier."""
        began = time.perf_counter()
        starts = self.start if before is None else self.arrays.put(before.centroids)
        wrong, centroids_right = 0, True
        for rows, start, (labels, centroids) in zip(self.rows, starts, self._problems(fit), strict=True):
            wrong += wrong_labels(self.arrays, rows, labels, start)
            means = self.lloyd.update(rows, labels, start)
            centroids_right &= float(abs(centroids - means).max()) <= TOLERANCE * float(abs(means).max())
        self.step_seconds = time.perf_counter() - began
        return {"wrong_labels": wrong, "centroids_right": centroids_right, "passed": wrong == 0 and centroids_right}

    def run_lloyd(self, iterations: int) -> None:
        """Takes the true labels from a whole float64 run."""
        self.truth = [self.lloyd.fit(x, start, iterations) for x, start in zip(self.rows, self.start, strict=True)]

    def trust(self, fit: Fit) -> None:
        """Takes the true labels from a result whose last step was checked."""
        self.truth = self._problems(fit)

    def inertia(self, problems: list[tuple[Array, Array]]) -> float:
        return sum(float(self.lloyd.distances(x, *p).sum()) for x, p in zip(self.rows, problems, strict=True))

    def judge(self, fit: Fit) -> Record:
        """The inertia of the result, and the share of its labels that differ from the true ones."""
        problems = self._problems(fit)
        verdict: Record = {"inertia": self.inertia(problems)}
        if not self.truth:
            return verdict
        wanted = [labels for labels, _ in self.truth]
        if fit.relabelled or fit.labels is None:
            self.truth_relabelled = self.truth_relabelled or [
                self.lloyd.assign(x, centroids) for x, (_, centroids) in zip(self.rows, self.truth, strict=True)
            ]
            wanted = self.truth_relabelled
        differing = sum(int((labels != true).sum()) for (labels, _), true in zip(problems, wanted, strict=True))
        return verdict | {"labels_differ": differing / (self.rows.shape[0] * self.rows.shape[1])}
