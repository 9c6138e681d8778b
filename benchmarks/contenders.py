"""Each k-means implementation behind one interface, through its public API."""

import importlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array, HostArrays, TorchArrays
from .lloyd import Lloyd
from .program import Program
from .referee import Fit
from .shapes import Shape
from .worker import NotMeasuredError

OURS = "flashkmeans"
SMALLEST_TOLERANCE = 1e-30
"""For the peers that refuse a tolerance of 0."""


def require(condition: bool, reason: str, status: str = "unsupported") -> None:
    if not condition:
        raise NotMeasuredError(status, reason)


class Contender:
    module = "numpy"
    is_peer = True
    needs_gpu = False
    takes_batches = False
    compiles = False
    """It compiles kernels for each shape."""
    may_be_shortened = True
    """It may get fewer runs or iterations where it is slow."""
    precision = "float32"

    def __init__(self, arrays: HostArrays, program: Program) -> None:
        require(arrays.device == "cuda" or not self.needs_gpu, "it needs a GPU")
        self.arrays = arrays
        self.program = program
        self.library: Any = importlib.import_module(self.module)

    def version(self) -> str:
        return str(getattr(self.library, "__version__", "unknown"))

    def prepare(self, rows: Array, shape: Shape) -> tuple[Array, Array]:
        """Turns B x N x D rows into the rows and the start that `fit` takes. This is not timed."""
        host = self.arrays.get(self.arrays.cast(rows[0], "float32"))
        return host, host[: shape.clusters]

    def fit(self, rows: Array, start: Array, iterations: int) -> Fit:
        """May overwrite `start`."""
        raise NotImplementedError

    def release(self) -> None:
        """Frees what its library keeps from call to call."""


class OnDevice(Contender):
    """Takes the rows where they are and as they are."""

    takes_batches = True
    may_be_shortened = False

    def prepare(self, rows: Array, shape: Shape) -> tuple[Array, Array]:
        return rows, rows[:, : shape.clusters]


def fit_plan(plan: Any, rows: Array, start: Array, iterations: int, **more: str) -> Any:
    """The call of ours that every study times, on a plan or on the package itself."""
    return plan.fit(rows, start.shape[-2], init=start, max_iter=iterations, tol=0, empty="keep", relabel=False, **more)


class Ours(OnDevice):
    module = "flashkmeans"
    is_peer = False
    precision = "float64"

    def prepare(self, rows: Array, shape: Shape) -> tuple[Array, Array]:
        rows = rows[0] if shape.batch == 1 else rows
        return rows, rows[..., : shape.clusters, :]

    def fit(self, rows: Array, start: Array, iterations: int) -> Fit:
        result = fit_plan(self.library, rows, start, iterations, device=self.arrays.device)
        return Fit(result.centroids, result.iterations, result.labels)

    def release(self) -> None:
        self.library.release_memory()


class OurCommand(Contender):
    """The whole command, from starting the process to the result file."""

    is_peer = False
    may_be_shortened = False
    precision = "float64"

    def version(self) -> str:
        return self.program.version()

    def prepare(self, rows: Array, shape: Shape) -> tuple[Array, Array]:
        host, start = super().prepare(rows, shape)
        self.folder = tempfile.TemporaryDirectory(dir=self.program.scratch)
        np.save(Path(self.folder.name, "rows.npy"), host)
        np.save(Path(self.folder.name, "start.npy"), start)
        return host, start

    def fit(self, rows: Array, start: Array, iterations: int) -> Fit:
        import h5py

        data, init, result = (Path(self.folder.name, name) for name in ("rows.npy", "start.npy", "result.h5"))
        summary = self.program.fit(data, init, result, iterations, ["--device", self.arrays.device])
        with h5py.File(result, "r") as file:
            return Fit(file["centroids"][:], summary["iterations"], file["labels"][:], relabelled=True)


class Plain(OnDevice):
    """Distances materialised by BLAS, sums scattered with atomics."""

    is_peer = False
    may_be_shortened = True

    def __init__(self, arrays: HostArrays, program: Program) -> None:
        super().__init__(arrays, program)
        self.lloyd = Lloyd(arrays, "float32")
        if isinstance(arrays, TorchArrays) and arrays.on_gpu:
            arrays.torch.set_float32_matmul_precision("high")
            self.library, self.precision = arrays.torch, "float32, TF32 products"

    def version(self) -> str:
        return f"{self.library.__name__} {super().version()}"

    def prepare(self, rows: Array, shape: Shape) -> tuple[Array, Array]:
        return super().prepare(self.arrays.cast(rows, "float32"), shape)

    def fit(self, rows: Array, start: Array, iterations: int) -> Fit:
        labels = self.arrays.zeros(tuple(rows.shape[:2]), "int64")
        for problem, matrix in enumerate(rows):
            labels[problem], start[problem] = self.lloyd.fit(matrix, start[problem], iterations)
        return Fit(start, iterations, labels)


class TritonPeer(OnDevice):
    needs_gpu = True
    compiles = True

    def prepare(self, rows: Array, shape: Shape) -> tuple[Array, Array]:
        products = "TF32 products" if shape.dtype == "float32" else "float32 sums"
        self.precision = f"{shape.dtype}, {products}"
        return super().prepare(rows, shape)


class Flashlib(TritonPeer):
    module = "flashlib"
    backend = "triton"

    def fit(self, rows: Array, start: Array, iterations: int) -> Fit:
        labels, centroids, ran = self.library.flash_kmeans(
            rows, start.shape[1], max_iters=iterations, tol=0.0, init_centroids=start, backend=self.backend
        )
        return Fit(centroids, ran, labels)


class FlashlibCute(Flashlib):
    backend = "cutedsl"
    takes_batches = False
    compiles = False  # Its kernels are not cached between processes.

    def __init__(self, arrays: HostArrays, program: Program) -> None:
        super().__init__(arrays, program)
        importlib.import_module("cutlass.cute")

    def prepare(self, rows: Array, shape: Shape) -> tuple[Array, Array]:
        fits = shape.dtype in ("float16", "bfloat16") and shape.dims % 16 == 0 and shape.dims <= 512
        require(fits, "it falls back to Triton unless rows are 16-bit and D is a multiple of 16 up to 512")
        return super().prepare(rows, shape)


class FlashKMeans(TritonPeer):
    module = "flash_kmeans"

    def prepare(self, rows: Array, shape: Shape) -> tuple[Array, Array]:
        on_triton = "triton" in self.library.batch_kmeans_Euclid.__module__
        require(on_triton, "it could not load its Triton kernels", "failed")
        require(bool((rows[:, :4096] ** 2).sum(-1).isfinite().all()), "its float16 row norms overflow")
        return super().prepare(rows, shape)

    def fit(self, rows: Array, start: Array, iterations: int) -> Fit:
        labels, centroids, ran = self.library.batch_kmeans_Euclid(
            rows, start.shape[1], max_iters=iterations, tol=0.0, init_centroids=start
        )
        return Fit(centroids, ran, labels)


class FastKMeans(Contender):
    """Takes host rows only, and refills empty clusters."""

    module = "fastkmeans"

    def prepare(self, rows: Array, shape: Shape) -> tuple[Array, Array]:
        import torch

        # It takes no start, but draws one by a seeded permutation: put the first K rows where it will look.
        order = torch.randperm(shape.rows, generator=torch.Generator().manual_seed(0)).numpy()
        shuffled = self.arrays.copy(rows)
        shuffled[0, self.arrays.put(order)] = rows[0]
        self.precision = "float16, float32 sums" if self.arrays.device == "cuda" else "float32"
        return super().prepare(shuffled, shape)

    def fit(self, rows: Array, start: Array, iterations: int) -> Fit:
        clusters, dims = start.shape
        model = self.library.FastKMeans(
            dims, clusters, iterations, tol=-1.0, gpu=self.arrays.device == "cuda", max_points_per_centroid=None
        )
        model.train(rows)
        return Fit(model.centroids, iterations)


class FaissCpu(Contender):
    """Takes host rows only, and splits large clusters to refill empty ones."""

    module = "faiss"

    def fit(self, rows: Array, start: Array, iterations: int) -> Fit:
        clusters, dims = start.shape
        every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": 2**31 - 1}
        model = self.library.Kmeans(dims, clusters, niter=iterations, gpu=int(self.needs_gpu), **every_row)
        model.train(rows, init_centroids=start)
        return Fit(model.centroids, len(model.obj))


class FaissGpu(FaissCpu):
    needs_gpu = True

    def __init__(self, arrays: HostArrays, program: Program) -> None:
        super().__init__(arrays, program)
        require(self.library.get_num_gpus() > 0, "this FAISS was built without GPU support", "missing")


class Cuml(Contender):
    module = "cuml"
    needs_gpu = True

    def prepare(self, rows: Array, shape: Shape) -> tuple[Array, Array]:
        self.cupy: Any = importlib.import_module("cupy")
        matrix = self.cupy.from_dlpack(self.arrays.cast(rows[0], "float32"))
        return matrix, matrix[: shape.clusters]

    def fit(self, rows: Array, start: Array, iterations: int) -> Fit:
        model = self.library.KMeans(
            n_clusters=len(start), init=start, n_init=1, max_iter=iterations, tol=SMALLEST_TOLERANCE, output_type="cupy"
        ).fit(rows)
        return Fit(model.cluster_centers_, min(int(model.n_iter_), iterations), model.labels_, relabelled=True)


class Cuvs(Cuml):
    module = "cuvs"

    def fit(self, rows: Array, start: Array, iterations: int) -> Fit:
        kmeans = importlib.import_module("cuvs.cluster.kmeans")
        options = kmeans.KMeansParams(
            n_clusters=len(start), init_method="Array", n_init=1, max_iter=iterations, tol=SMALLEST_TOLERANCE
        )
        centroids, _, ran = kmeans.fit(options, rows, centroids=start)
        return Fit(self.cupy.asarray(centroids), min(int(ran), iterations))


class ScikitLearn(Contender):
    """Refills empty clusters, and always labels the rows once more at the end."""

    module = "sklearn"

    def fit(self, rows: Array, start: Array, iterations: int) -> Fit:
        kmeans = importlib.import_module("sklearn.cluster").KMeans
        model = kmeans(len(start), init=start, n_init=1, max_iter=iterations, tol=0, algorithm="lloyd").fit(rows)
        return Fit(model.cluster_centers_, model.n_iter_, model.labels_, relabelled=True)


CONTENDERS: dict[str, type[Contender]] = {
    OURS: Ours,
    "command": OurCommand,
    "flashlib": Flashlib,
    "flashlib-cutedsl": FlashlibCute,
    "flash-kmeans": FlashKMeans,
    "fastkmeans": FastKMeans,
    "faiss-gpu": FaissGpu,
    "cuml": Cuml,
    "cuvs": Cuvs,
    "faiss-cpu": FaissCpu,
    "scikit-learn": ScikitLearn,
    "plain": Plain,
}
CPU_PEERS = ["faiss-cpu", "scikit-learn"]
GPU_PEERS = [name for name in CONTENDERS if name not in (OURS, "command", *CPU_PEERS)]
