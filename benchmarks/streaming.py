"""Runs of the program on files in the page cache. Each job runs in a worker."""

import importlib
import os
import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import h5py
import numpy as np

from . import big_files
from .arrays import HostArrays, TorchArrays
from .compare import MemoryWatch
from .contenders import require
from .entrant import arrays_of, timed
from .lloyd import Lloyd
from .results import Record, describe
from .settings import Settings
from .shapes import M

G = 1 << 30
_TAIL_ROWS = 1000


@dataclass(frozen=True)
class Case:
    name: str
    rows: int
    dims: int
    dtype: str
    clusters: int
    device_memory: int = 0
    host_memory: int = 0
    iterations: int = 3
    stored_rows: int = 0
    """If given, the input is a virtual dataset over a file of this many rows."""
    chunked: bool = False
    peers: bool = False
    """Whether the peers' kmeans_largeN is timed too."""
    target: str = ""

    @property
    def row_bytes(self) -> int:
        return self.dims * np.dtype(self.dtype).itemsize

    def shrunk(self, factor: int) -> "Case":
        """For trying the harness. The budgets shrink too, to no less than 64 MiB."""
        if factor == 1:
            return self
        device, host = (size and max(size // factor, 64 * M) for size in (self.device_memory, self.host_memory))
        rows, clusters = (max(size // factor, 8) for size in (self.rows, self.clusters))
        stored = self.stored_rows // factor
        sizes = replace(self, rows=rows, stored_rows=stored, clusters=clusters, device_memory=device, host_memory=host)
        return replace(sizes, name=f"{self.name}/{factor}", target="")


_BILLION = Case("billion-file", 10**9, 32, "uint8", 256, 8 * G, 8 * G, target="30 GB/s")
_SMALL_BUDGETS = replace(_BILLION, device_memory=G // 2, host_memory=G // 2, stored_rows=10**9, target="")
_TIGHT_BUDGETS = replace(_SMALL_BUDGETS, device_memory=G // 8, host_memory=G // 8)
_DEFAULT_BUDGETS = replace(_SMALL_BUDGETS, device_memory=0, host_memory=0)
CASES = [
    Case("paper-billion", 10**9, 128, "float16", 32768, iterations=2, stored_rows=10**7, target="16 s"),
    _BILLION,
    replace(_SMALL_BUDGETS, name="scaling-1e4", rows=10**4),  # Shows the memory that the budgets do not cover.
    replace(_SMALL_BUDGETS, name="scaling-1e8", rows=10**8),
    replace(_SMALL_BUDGETS, name="scaling-3e8", rows=3 * 10**8),
    replace(_SMALL_BUDGETS, name="scaling-1e9"),
    replace(_TIGHT_BUDGETS, name="tight-1e8", rows=10**8),
    replace(_TIGHT_BUDGETS, name="tight-1e9"),
    replace(_DEFAULT_BUDGETS, name="default-1e8", rows=10**8),
    replace(_DEFAULT_BUDGETS, name="default-1e9"),
    Case("half-resident", 64 * M, 128, "float16", 1024, 10 * G, iterations=10, peers=True, target="1.7x kmeans_largeN"),
    Case("column-chunks", 32 * M, 128, "float32", 1024, 2 * G, 4 * G, chunked=True, target="10 GB/s"),
    # The shard's length is odd, so that a row number that wraps at 2^31 lands on another row.
    Case("past-2^31", 2**31 + 12_345, 4, "uint8", 8, iterations=1, stored_rows=10_000_019),
]
MPI_CASE = Case("two-ranks", 100_000, 128, "float32", 2048, iterations=5, target="1.7x")


def _stored_file(case: Case, scratch: Path) -> Path:
    """Keeps one file at a time, which consecutive cases may share."""
    rows = case.stored_rows or case.rows
    path = scratch / "stored" / f"{rows}x{case.dims}-{case.dtype}-{int(case.chunked)}.h5"
    if not path.exists():
        shutil.rmtree(path.parent, ignore_errors=True)
        path.parent.mkdir()
        needed = rows * case.row_bytes + case.rows * 4
        require(shutil.disk_usage(scratch).free > needed, f"it needs {needed / 1e9:.0f} GB in --scratch", "not run")
        big_files.write_random(path.with_suffix(".partial"), rows, case.dims, case.dtype, case.chunked)
        path.with_suffix(".partial").rename(path)
    return path


def _fit(case: Case, settings: Settings, arrays: HostArrays, flags: Sequence[str], launcher: Sequence[str]) -> Record:
    scratch, began = settings.program.scratch, time.perf_counter()
    result, start = scratch / "result.h5", scratch / "start.npy"
    for stale in scratch.glob("*result.h5*"):
        stale.unlink()
    data = stored = _stored_file(case, scratch)
    if case.stored_rows:
        big_files.write_virtual(data := scratch / "virtual.h5", stored, case.rows)
    np.save(start, big_files.first_rows(stored, case.clusters))
    writing = time.perf_counter() - began

    budgets = {"--device-memory": case.device_memory, "--host-memory": case.host_memory}
    flags = [*flags, *(f"{flag}={size // M}M" for flag, size in budgets.items() if size)]
    watch = MemoryWatch(arrays)
    summary = settings.program.fit(data, start, result, case.iterations, flags, launcher, watch.look)
    each = summary["iteration_seconds"]
    return {
        "case": asdict(case),
        "iteration_seconds": median(each[1:] or each),
        "each_iteration_seconds": each,
        "streamed_bytes": (case.rows - summary["memory_plan"]["resident_rows"]) * case.row_bytes,
        "peak_device_bytes": watch.peak,
        "writing_input_seconds": writing,
    } | {
        key: summary[key]
        for key in ("memory_plan", "phase_seconds", "command_seconds", "peak_host_bytes", "device", "inertia")
    }


def _check_repeated_shard(case: Case, scratch: Path, arrays: HostArrays) -> Record:
    """Labels the shard in float64, and from that works out the counts and the last labels of all its repeats."""
    shard = arrays.put(big_files.first_rows(_stored_file(case, scratch), case.stored_rows))
    with h5py.File(scratch / "result.h5", "r") as file:
        centroids, counts, tail = file["centroids"][:], file["counts"][:], file["labels"][case.rows - _TAIL_ROWS :]
    labels = arrays.get(Lloyd(arrays, "float64").assign(shard, arrays.put(centroids)))
    repeats, rest = divmod(case.rows, case.stored_rows)
    wanted = repeats * np.bincount(labels, minlength=case.clusters) + np.bincount(
        labels[:rest], minlength=case.clusters
    )
    wanted_tail = labels[np.arange(case.rows - _TAIL_ROWS, case.rows) % case.stored_rows]
    return {"counts_right": np.array_equal(counts, wanted), "last_labels_right": np.array_equal(tail, wanted_tail)}


def _peers_from_pinned_memory(case: Case, scratch: Path, arrays: TorchArrays) -> Record:
    """The cost of one more iteration of each peer's kmeans_largeN."""
    peers: Record = {}
    rows: Any = None
    for name, module in (("flashlib", "flashlib"), ("flash-kmeans", "flash_kmeans")):
        try:
            library = importlib.import_module(module)
            if rows is None:
                dtype = getattr(arrays.torch, case.dtype)
                rows = arrays.torch.empty((case.rows, case.dims), dtype=dtype, pin_memory=True)
                big_files.read_into(_stored_file(case, scratch), rows.numpy())
            fit = partial(
                library.kmeans_largeN,
                rows,
                case.clusters,
                tol=0.0,
                init_centroids=rows[: case.clusters],
                device="cuda:0",
            )
            _, one, three = (timed(arrays, partial(fit, max_iters=count))[0] for count in (1, 1, 3))
            peers[name] = {"status": "ok", "version": library.__version__, "iteration_seconds": (three - one) / 2}
        except Exception as error:  # A peer's failure must not lose our own time.
            status = "missing" if isinstance(error, ModuleNotFoundError) else "failed"
            peers[name] = {"status": status, "reason": describe(error)}
    return peers


def stream(state: Record, settings: Settings, case: Case) -> Record:
    arrays, scratch = arrays_of(state, settings.device), settings.program.scratch
    record = _fit(case, settings, arrays, ["--device", arrays.device], [])
    if case.name.startswith("past-2^31"):
        record |= _check_repeated_shard(case, scratch, arrays)
    if case.peers and isinstance(arrays, TorchArrays) and arrays.on_gpu:
        record["peers"] = _peers_from_pinned_memory(case, scratch, arrays)
    return record


def two_ranks(_: Record, settings: Settings, case: Case) -> Record:
    require(shutil.which("mpirun") is not None, "there is no mpirun", "missing")
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    flags = ["--device", "cpu", "--threads", "1"]
    runs: dict[int, list[Record]] = {1: [], 2: []}
    for _round in range(settings.repeats):
        for ranks, records in runs.items():
            launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
            records.append(_fit(case, settings, HostArrays(), flags, launcher))
    one, two = (median(record["iteration_seconds"] for record in records) for records in runs.values())
    same = len({record["inertia"] for records in runs.values() for record in records}) == 1
    return {"case": asdict(case), "one_rank_seconds": one, "two_ranks_seconds": two, "same_inertia": same}
