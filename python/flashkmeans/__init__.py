"""Exact k-means on tensor cores: the float64 answer, with the same bits on any hardware."""

import importlib
from typing import TYPE_CHECKING

from flashkmeans import _core
from flashkmeans import faiss as faiss
from flashkmeans._core import Cancelled
from flashkmeans._kmeans import Plan, assign, fit, release_memory
from flashkmeans._options import Tuning
from flashkmeans._quantizers import ProductQuantizer, QuantizerStats, ResidualQuantizer
from flashkmeans._reading import InputWarning
from flashkmeans._results import Gpu, MemoryPlan, Progress, Result, Timings, load

__version__ = _core.version()
# The estimators are left out, so that `import *` does not need scikit-learn.
__all__ = [
    "Cancelled",
    "Gpu",
    "InputWarning",
    "MemoryPlan",
    "Plan",
    "ProductQuantizer",
    "Progress",
    "QuantizerStats",
    "ResidualQuantizer",
    "Result",
    "Timings",
    "Tuning",
    "assign",
    "fit",
    "list_gpus",
    "load",
    "release_memory",
]


def list_gpus() -> list[Gpu]:
    """The usable GPUs."""
    return [Gpu(*gpu) for gpu in _core.gpus()]


if TYPE_CHECKING:
    from flashkmeans._sklearn import KMeans as KMeans
    from flashkmeans._sklearn import MiniBatchKMeans as MiniBatchKMeans
else:

    def __getattr__(name: str) -> object:
        if name == "torch":
            return importlib.import_module("flashkmeans.torch")
        if name not in ("KMeans", "MiniBatchKMeans"):
            raise AttributeError(f"module 'flashkmeans' has no attribute '{name}'")
        try:
            from flashkmeans import _sklearn
        except ImportError as error:
            raise ImportError(f"flashkmeans.{name} needs scikit-learn 1.6 or later: {error}") from error
        return getattr(_sklearn, name)
