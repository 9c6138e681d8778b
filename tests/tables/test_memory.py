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


def peak_of(*words):
    done = subprocess.run([sys.executable, "-Sc", MEASURE, *command((*words, "-qo", "out.h5"))], capture_output=True)
    assert done.stderr == b""
    return int(done.stdout)


def peak_bytes(path):
    words = ("fit", path, "-k", 2, "--init", "random", "--max-iter", 1, "--host-memory", "32M", "--device", "cpu")
    exports = ("--id-column", "key", "--export-table", "labels-of-" + path.replace(".", "-") + "/{stem}.parquet")
    return peak_of(*words, *exports)


@pytest.mark.parametrize(
    ("path", "options"), [("in.parquet", {"data_page_size": MIB}), ("in.arrow", {}), ("in.arrows", {})]
)
def test_one_row_group_of_four_times_the_budget(path, options):
    idle = peak_bytes(write_table("small-" + path, vectors(100)))
    assert peak_bytes(write_table(path, vectors(250_000), **options)) - idle < 32 * MIB


def copies(shard, files):
    os.mkdir(f"in-{files}")
    for number in range(files):
        os.link(shard, f"in-{files}/{number}.parquet")
    return f"in-{files}"


def test_ten_times_the_files():
    shard = write_table("shard.parquet", vectors(2500), rows=500, data_page_size=MIB)
    assert peak_bytes(copies(shard, 300)) - peak_bytes(copies(shard, 30)) < 8 * MIB


def test_an_open_file_costs_a_few_kilobytes():
    shard = write_table("shard.parquet", vectors(500), rows=125, data_page_size=MIB, write_batch_size=1024)
    np.save("centroid.npy", np.zeros((1, 128)))
    flags = ("--centroids", "centroid.npy", "--id-column", "key", "--host-memory", "32M", "--device", "cpu")
    few, many = peak_of("assign", copies(shard, 100), *flags), copies(shard, 1000)
    # Whether the heap falls into holes depends on the lengths of the paths.
    for length in (20, 36, 52):
        os.symlink(many, "x" * length)
        assert peak_of("assign", "x" * length, *flags) - few < 900 * 10 * 1024
