"""Mini-batch training of very many rows or clusters, by the program, from the page cache."""

import importlib
import subprocess
from pathlib import Path

import h5py
import numpy as np

from . import big_files
from .contenders import fit_plan
from .data import open_matrix
from .entrant import arrays_of
from .lloyd import Lloyd
from .loss import BAR_ITERATIONS, HELD_OUT, held_out_loss
from .results import Record
from .settings import Settings
from .shapes import Shape

_CHECKED_ROWS = 100_000


def _train(settings: Settings, shape: Shape, data: Path | str, *flags: str) -> Record:
    result = settings.program.scratch / "result.h5"
    result.unlink(missing_ok=True)
    summary = settings.program.run(
        ["fit", str(data), "-o", str(result), "-k", str(shape.clusters), "--method", "minibatch", *flags]
    )
    return {"shape": shape.record()} | {
        key: summary[key] for key in ("epochs", "phase_seconds", "command_seconds", "peak_host_bytes", "device")
    }


def _repeated_shard(state: Record, settings: Settings, shape: Shape) -> Record:
    """Lloyd's iterations on a repeated shard are those on the shard, so the bar is quick to find."""
    scratch, arrays = settings.program.scratch, arrays_of(state, settings.device)
    with open_matrix(shape.source) as matrix, h5py.File(scratch / "shard.h5", "w") as file:
        held = min(HELD_OUT, len(matrix) // 8)
        shard, held_out = np.array(matrix[:-held]), np.array(matrix[-held:])
        file[big_files.DATASET] = shard
    big_files.write_virtual(scratch / "virtual.h5", scratch / "shard.h5", shape.rows)
    record = _train(settings, shape, scratch / "virtual.h5")

    checked = np.arange(max(0, shape.rows - _CHECKED_ROWS), shape.rows)
    with h5py.File(scratch / "result.h5", "r") as file:
        centroids, labels = arrays.put(file["centroids"][:]), file["labels"][checked[0] :]
    wanted = arrays.get(Lloyd(arrays, "float64").assign(arrays.put(shard[checked % len(shard)]), centroids))
    rows, held_out = arrays.put(shard), arrays.put(held_out)
    plan = importlib.import_module("flashkmeans").Plan(device=arrays.device)
    bar = fit_plan(plan, rows, rows[: shape.clusters], BAR_ITERATIONS).centroids
    losses = {"bar": held_out_loss(arrays, held_out, bar), "loss": held_out_loss(arrays, held_out, centroids)}
    return record | losses | {"last_labels_right": bool(np.array_equal(labels, wanted))}


def large_run(state: Record, settings: Settings, shape: Shape) -> Record:
    """With labels where the rows are a file repeated, and otherwise without."""
    scratch = settings.program.scratch
    try:
        if shape.source == "normal":
            sizes = ["--rows", str(shape.rows), "--dims", str(shape.dims), "--clusters", "1000"]
            subprocess.run(
                [settings.program.path, "generate", "-o", scratch / "blobs.h5", *sizes], check=True, capture_output=True
            )
            return _train(settings, shape, scratch / "blobs.h5", "--no-labels")
        with open_matrix(shape.source) as matrix:
            repeats = len(matrix) < shape.rows
        return (
            _repeated_shard(state, settings, shape) if repeats else _train(settings, shape, shape.source, "--no-labels")
        )
    finally:
        for name in ("blobs.h5", "result.h5", "shard.h5", "virtual.h5"):
            (scratch / name).unlink(missing_ok=True)
