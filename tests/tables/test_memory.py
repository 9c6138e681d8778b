"""Memory depends neither on the size of a row group nor on the number of files."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from harness import command
from probes import write_table

MIB = 1 << 20
# A process starts with its parent's peak, so a small one must come between.
MEASURE = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss << 10)"


def vectors(rows):
    values = np.random.default_rng(0).random(rows * 128, "f4")
    return {"key": np.arange(rows), "v": pa.ListArray.from_arrays(np.arange(0, len(values) + 1, 128), values)}


def peak_bytes(path):
    words = ("fit", path, "-k", 2, "--init", "random", "--max-iter", 1, "--host-memory", "32M", "--device", "cpu")
    exports = ("--id-column", "key", "--export-table", "labels-of-" + path.replace(".", "-") + "/{stem}.parquet")
    done = subprocess.run(
        [sys.executable, "-Sc", MEASURE, *command((*words, *exports, "-qo", "out.h5"))], capture_output=True
    )
    assert done.stderr == b""
    return int(done.stdout)


@pytest.mark.parametrize(
    ("path", "options"), [("in.parquet", {"data_page_size": MIB}), ("in.arrow", {}), ("in.arrows", {})]
)
def test_one_row_group_of_four_times_the_budget(path, options):
    idle = peak_bytes(write_table("small-" + path, vectors(100)))
    assert peak_bytes(write_table(path, vectors(250_000), **options)) - idle < 32 * MIB


def test_ten_times_the_files():
    write_table("shard.parquet", vectors(2500), rows=500, data_page_size=MIB)
    for folder, files in (("few", 30), ("many", 300)):
        os.mkdir(folder)
        for number in range(files):
            os.link("shard.parquet", f"{folder}/{number}.parquet")
    assert peak_bytes("many") - peak_bytes("few") < 8 * MIB
