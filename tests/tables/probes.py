"""What the program reads from files, seen from outside. tests/cli must be on PYTHONPATH."""

from pathlib import Path

import numpy as np
from harness import load, run

# Many short reads that run side by side, so that most start in the middle of a page.
SCATTERED = ("--block-rows", 37, "--threads", 3)
ONE_CLUSTER = ("-k", 1, "--init", "random", "--max-iter", 0, "-o", "out.h5")


def numbers(rows, dims, seed=0):
    """Small and whole, so that every type holds them."""
    return np.random.default_rng(seed).integers(0, 100, (rows, dims)).astype("f4")


def rows_read(*words):
    """The preview of a small input holds all of its rows."""
    run("fit", *words, *ONE_CLUSTER, "--preview-rows", 100_000)
    return load()["preview/rows"]


def assert_reads(want, *words):
    np.testing.assert_array_equal(rows_read(*words), want)
    np.testing.assert_array_equal(rows_read(*words, *SCATTERED), want)


def refusal(*words, **options):
    return run("fit", *words, *ONE_CLUSTER, status=None, **options).stderr


def write_table(path, columns, **options):
    """Parquet, an Arrow file or an Arrow stream, by the extension. `rows` is the height of a row group or batch."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table, rows = pa.table(columns), options.pop("rows", 1 << 20)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith((".arrow", ".arrows")):
        new_writer = pa.ipc.new_file if path.endswith(".arrow") else pa.ipc.new_stream
        with new_writer(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, rows)
    else:
        pq.write_table(table, path, row_group_size=rows, **{"data_page_size": 700, "write_batch_size": 50, **options})
    return path
