"""`faiss.Kmeans`, on our k-means."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flashkmeans import _core
from flashkmeans._frameworks import Array, adopt
from flashkmeans._kmeans import assign, fit
from flashkmeans._options import Method, Metric
from flashkmeans._results import Result


@dataclass(slots=True)
class ClusteringParameters:
    """FAISS's, with its defaults."""

    niter: int = 25
    nredo: int = 1
    verbose: bool = False
    spherical: bool = False
    int_centroids: bool = False
    frozen_centroids: bool = False
    max_points_per_centroid: int = 256
    seed: int = 1234
    init_method: int = 0
    # These steer FAISS's own algorithm, and have no effect here.
    min_points_per_centroid: int = 39
    update_index: bool = False
    decode_block_size: int = 32768
    check_input_data_for_NaNs: bool = True
    use_faster_subsampling: bool = False
    afkmc2_chain_length: int = 50
    early_stop_threshold: float = 0.0
    use_super_kmeans: bool = False
    progressive_dim_steps: int = 10
    apply_pca: bool = True


def _seed(cp: Any) -> int:
    """FAISS's may be negative."""
    return int(cp.seed) % (1 << 64)


def fit_options(cp: Any, method: Method) -> dict[str, Any]:
    """Of `fit`, for FAISS's clustering parameters or ours. Mini-batch training has no iterations."""
    return {
        "method": method,
        "max_iter": cp.niter if method == "lloyd" else None,
        "tol": 0,
        "seed": _seed(cp),
        "n_init": cp.nredo,
    }


def subsample(cp: Any, k: int, x: Array, weights: Array = None) -> tuple[Array, Array]:
    """At most `max_points_per_centroid` seeded rows for each centroid, and their weights."""
    if len(x) <= k * cp.max_points_per_centroid:
        return x, weights
    rows = np.sort(np.random.default_rng(_seed(cp)).choice(len(x), k * cp.max_points_per_centroid, False))
    return x[rows], None if weights is None else adopt(weights)[0][rows]


def cluster(cp: Any, k: int, x: Array, method: Method, **options: Any) -> tuple[Result, NDArray[np.float32]]:
    """The result on all of `x`, and its centroids as FAISS keeps them."""
    options = {"init": "kmeans++" if cp.init_method else "random", **fit_options(cp, method), **options}
    result = fit(x, k, metric="dot" if cp.spherical else "l2", **options)
    centroids = to_numpy(result.centroids)
    return result, (np.rint(centroids) if cp.int_centroids else centroids).astype(np.float32)


def to_numpy(values: Array) -> NDArray[Any]:
    array, framework = adopt(values)
    return np.asarray(framework.to_numpy(array))


class Kmeans:
    """The arguments, methods and attributes of `faiss.Kmeans`. Only `index` needs FAISS.

    Args:
        gpu: False for the CPU, True for all GPUs, or a number of them. By default, one if there is one.
        method: "minibatch" trains far sooner, and ignores `niter`.
        parameters: The fields of FAISS's `ClusteringParameters`.
    """

    def __init__(self, d: int, k: int, *, gpu: int | None = None, method: Method = "lloyd", **parameters: Any) -> None:
        self.d = d
        self.gpu = gpu
        self.method = method
        self.cp = ClusteringParameters()
        for name, value in parameters.items():
            setattr(self.cp, name, value)
        self.reset(k)

    def reset(self, k: int | None = None) -> None:
        if k is not None:
            self.k = int(k)
        self.centroids: NDArray[np.float32] | None = None
        self.obj: NDArray[np.float64] | None = None
        self.iteration_stats: list[dict[str, float]] | None = None
        self.set_index()

    def set_index(self) -> None:
        self._index: Any = None

    @property
    def index(self) -> Any:
        """A flat FAISS index of the centroids."""
        if self._index is None:
            faiss = import_module("faiss")
            self._index = (faiss.IndexFlatIP if self.cp.spherical else faiss.IndexFlatL2)(self.d)
            if self.centroids is not None:
                self._index.add(self.centroids)
        return self._index

    @index.setter
    def index(self, index: Any) -> None:
        self._index = index

    def train(self, x: Array, weights: Array = None, init_centroids: Array = None) -> float:
        """Returns the last objective: the summed squared distances of the rows trained on, or inner products."""
        x, weights = subsample(self.cp, self.k, self._rows(x), weights)
        options = {"weights": weights, "device": self._device()}
        start = {}
        if init_centroids is not None:
            start = {"init": init_centroids, "frozen": len(init_centroids) if self.cp.frozen_centroids else 0}
        result, self.centroids = cluster(self.cp, self.k, x, self.method, **options, **start)
        if self._index is not None:
            self._index.reset()
            self._index.add(self.centroids)

        # Iterations after the labels have settled would all be alike.
        steps = self.cp.niter if self.method == "lloyd" else 1
        self.obj = np.full(steps, result.inertia)
        self.obj[: result.iterations] = result.history.inertia[: result.iterations]
        if self.cp.spherical:
            mass = len(x) if weights is None else to_numpy(weights).sum(dtype=np.float64)
            self.obj = (assign(x, np.zeros((1, self.d)), **options).inertia + mass - self.obj) / 2
        self.iteration_stats = _iteration_stats(result, self.obj)
        if self.cp.verbose:
            for number, stats in enumerate(self.iteration_stats):
                sys.stdout.write(f"  Iteration {number} ({stats['time']:.2f} s): objective={stats['obj']:g}\n")
        return float(self.obj[-1]) if steps else 0.0

    def assign(self, x: Array) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Each row's squared distance to its nearest centroid, or their inner product, and that centroid."""
        if self.centroids is None:
            raise ValueError("train before assigning")
        x = self._rows(x)
        metric: Metric = "dot" if self.cp.spherical else "l2"
        result = assign(x, self.centroids, metric=metric, distances=True, device=self._device())
        scores = to_numpy(result.distances)
        if self.cp.spherical:
            squares = assign(x, np.zeros((1, self.d)), distances=True, device=self._device()).distances
            scores = (to_numpy(squares) + 1 - scores) / 2
        return scores.astype(np.float32), to_numpy(result.labels).astype(np.int64)

    def _rows(self, x: Array) -> Array:
        rows = adopt(x)[0]
        if rows.ndim != 2 or rows.shape[1] != self.d:
            raise ValueError(f"x must be N x {self.d}, but its shape is {tuple(rows.shape)}")
        return rows

    def _device(self) -> str:
        if self.gpu is None:
            return "auto"
        gpus = [str(gpu[0]) for gpu in _core.gpus()] if self.gpu else []
        chosen = gpus if self.gpu is True or self.gpu < 0 else gpus[: self.gpu]
        return f"cuda:{','.join(chosen)}" if chosen else "cpu"


def _iteration_stats(result: Result, objectives: NDArray[np.float64]) -> list[dict[str, float]]:
    """Only the last iteration's cluster sizes are known, and searching is not timed apart."""
    counts = to_numpy(result.counts).astype(np.float64)
    imbalance = float(len(counts) * np.square(counts / counts.sum()).sum())
    elapsed = np.cumsum(result.seconds.iterations)
    stats = []
    for step, objective in enumerate(objectives):
        ran = step < result.iterations
        seconds = float(elapsed[step]) if step < len(elapsed) else result.seconds.iterating
        stats.append(
            {
                "obj": float(objective),
                "time": seconds,
                "time_search": seconds,
                "imbalance_factor": imbalance if step + 1 >= result.iterations else float("nan"),
                "nsplit": int(result.history.refilled[step]) if ran else 0,
            }
        )
    return stats
