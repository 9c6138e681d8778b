"""Time to a loss: how soon each method's centroids serve held-out rows as well as those of 25 Lloyd iterations."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from .arrays import Array, HostArrays
from .contenders import fit_plan
from .data import make_rows
from .entrant import arrays_of, timed
from .lloyd import Lloyd
from .results import Record, describe
from .settings import Settings
from .shapes import Shape

HELD_OUT = 131_072
BAR_ITERATIONS = 25
MINIBATCH, LLOYD = "mini-batch", "Lloyd"
Train = Callable[[Any], Array]
"""From an amount of work, in the method's own unit, to centroids."""


def held_out_loss(arrays: HostArrays, rows: Array, centroids: Array) -> float:
    referee = Lloyd(arrays, "float64")
    return float(referee.distances(rows, referee.assign(rows, centroids), centroids).mean())


class Race:
    """One shape's rows and its bar. A curve is a list of points, in order of work."""

    def __init__(self, arrays: HostArrays, settings: Settings, shape: Shape) -> None:
        self.arrays, self.settings, self.clusters = arrays, settings, shape.clusters
        rows = make_rows(shape, arrays)[0]
        held = min(HELD_OUT, shape.rows // 8)
        self.rows, self.held_out = rows[:-held], rows[-held:]
        self.plan: Any = importlib.import_module("flashkmeans").Plan(device=arrays.device)
        self.bar = 0.0

    def point(self, train: Train, work: float | None) -> Record:
        seconds, centroids = timed(self.arrays, partial(train, work))
        centroids = self.arrays.put(centroids) if isinstance(centroids, np.ndarray) else centroids
        return {"work": work, "seconds": seconds, "loss": held_out_loss(self.arrays, self.held_out, centroids)}

    def retime(self, train: Train, point: Record) -> Record:
        """The run that made the point was the warm-up. Slow ones keep its time."""
        if point["seconds"] < self.settings.slow_seconds / 10:
            runs = [timed(self.arrays, partial(train, point["work"]))[0] for _ in range(self.settings.repeats)]
            point["seconds"] = median(runs)
        return point

    def lloyd(self) -> list[Record]:
        def train(iterations: int) -> Array:
            return fit_plan(self.plan, self.rows, self.rows[: self.clusters], iterations).centroids

        train(1)
        curve = [self.point(train, iterations) for iterations in (2, 6, BAR_ITERATIONS)]
        self.bar = curve[-1]["loss"]
        return curve

    def minibatch(self, epochs: float | None) -> Array:
        return self.plan.fit(self.rows, self.clusters, method="minibatch", epochs=epochs, relabel=False).centroids

    def minibatch_curve(self) -> list[Record]:
        """Doubles the epochs until the bar is reached, then closes in on the least that do to within a tenth."""
        curve = [
            self.retime(self.minibatch, self.point(self.minibatch, min(0.25, 32 * self.clusters / len(self.rows))))
        ]

        def reaches(epochs: float) -> bool:
            curve.append(self.retime(self.minibatch, self.point(self.minibatch, epochs)))
            return bool(curve[-1]["loss"] <= self.bar)

        high = curve[0]["work"]
        while curve[-1]["loss"] > self.bar and high < 64:
            reaches(high := 2 * high)
        low = high / 2
        for _ in range(3):
            middle = (low * high) ** 0.5
            low, high = (low, middle) if reaches(middle) else (middle, high)
        reaches(3 * high)
        return sorted(curve, key=lambda point: point["work"])

    def peer_curve(self, train: Train, amounts: tuple[int, ...]) -> list[Record]:
        """Goes on to the bar, and for two points at least, unless that takes too long."""
        curve: list[Record] = []
        for work in amounts:
            reached = any(point["loss"] <= self.bar for point in curve)
            if (reached and len(curve) >= 2) or (curve and curve[-1]["seconds"] > self.settings.slow_seconds / 2):
                break
            point = self.point(train, work)
            curve.append(self.retime(train, point) if len(curve) < 2 or point["loss"] <= self.bar else point)
        return curve

    def peers(self) -> Iterator[tuple[str, Train, tuple[int, ...]]]:
        dims, k = self.rows.shape[1], self.clusters
        if self.arrays.device == "cuda":

            def e_means(law: str, epochs: int) -> Array:
                kind = importlib.import_module("faiss.contrib.e_means").Emeans
                model = kind(
                    dims, k, nepochs=epochs, batch_law=law, assignment_backend="triton", capture_assignments=False
                )
                model.train(self.rows)
                return model.centroids

            for law in ("throughput", "quality"):
                yield f"e-means, {law}", partial(e_means, law), (1, 2, 3, 4, 6)
            return
        host = self.arrays.get(self.arrays.cast(self.rows, "float32"))

        def scikit_learn(epochs: int) -> Array:
            kind = importlib.import_module("sklearn.cluster").MiniBatchKMeans
            options = {"batch_size": 4 * k, "max_no_improvement": None, "compute_labels": False, "random_state": 0}
            return kind(k, init="random", n_init=1, max_iter=epochs, **options).fit(host).cluster_centers_

        def super_kmeans(iterations: int) -> Array:
            model = importlib.import_module("faiss").SuperKmeans(
                dims, k, niter=iterations, max_points_per_centroid=len(host)
            )
            model.train(host)
            return model.centroids

        yield "MiniBatchKMeans", scikit_learn, (2, 6, 18, 54)
        yield "SuperKMeans", super_kmeans, (6, 25, 35, 70)


def time_to_loss(state: Record, settings: Settings, shape: Shape) -> Record:
    arrays = arrays_of(state, settings.device)
    arrays.release()
    race = Race(arrays, settings, shape)
    curves = {LLOYD: race.lloyd(), MINIBATCH: race.minibatch_curve()}
    default = race.retime(race.minibatch, race.point(race.minibatch, None))
    troubles = {}
    for name, train, amounts in race.peers():
        try:
            curves[name] = race.peer_curve(train, amounts)
        except Exception as error:  # A peer's trouble is a finding.
            troubles[name] = describe(error)
    return {"shape": shape.record(), "bar": race.bar, "curves": curves, "default": default, "troubles": troubles}
