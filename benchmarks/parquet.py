"""Times a whole `assign` on Parquet files against pyarrow's threaded read of the same column.

Run it as `python -m benchmarks.parquet build/flashkmeans`. It needs pyarrow, Polars and DuckDB.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq

ROUNDS = 3


def _writers(table: pa.Table) -> dict[str, Callable[[str], object]]:
    return {
        "pyarrow, Snappy, one row group": partial(pq.write_table, table),
        "pyarrow, Snappy, groups of 20,000": partial(pq.write_table, table, row_group_size=20_000),
        "pyarrow, zstd, groups of 1,000": partial(pq.write_table, table, row_group_size=1000, compression="zstd"),
        "Polars": polars.DataFrame(table).write_parquet,
        "DuckDB": duckdb.from_arrow(table).write_parquet,
    }


def _timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and on the cores for this process and its children."""
    start, before = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - start, sum(os.times()[:4]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--rows", type=int, default=600_000)
    parser.add_argument("--dims", type=int, default=384)
    arguments = parser.parse_args()

    values = np.random.default_rng(0).standard_normal(arguments.rows * arguments.dims, "f4")
    table = pa.table({"v": pa.ListArray.from_arrays(np.arange(0, len(values) + 1, arguments.dims), values)})
    print("| Writer | flashkmeans, s | pyarrow, s | flashkmeans, core s | pyarrow, core s |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        path, centroid, result = (str(Path(folder, name)) for name in ("rows.parquet", "centroid.npy", "result.h5"))
        np.save(centroid, values[None, : arguments.dims])
        command = [arguments.program, "assign", path, "--centroids", centroid, "--device", "cpu", "-qo", result]
        contenders = [partial(subprocess.run, command, check=True), partial(pq.read_table, path, columns=["v"])]
        for name, write in _writers(table).items():
            write(path)
            best = np.min([[_timed(work) for work in contenders] for _ in range(ROUNDS)], axis=0)
            print(f"| {name} | " + " | ".join(f"{seconds:.2f}" for seconds in best.T.ravel()) + " |", flush=True)


if __name__ == "__main__":
    main()
