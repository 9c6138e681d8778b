"""Runs the built program from outside. FLASHKMEANS_PROGRAM names it, FLASHKMEANS_TEST_DEVICE the device [cpu]."""

import os
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np

PROGRAM = Path(os.environ.get("FLASHKMEANS_PROGRAM", Path(__file__).parents[2] / "build/flashkmeans")).resolve()
DEVICE = os.environ.get("FLASHKMEANS_TEST_DEVICE", "cpu")
CHECKPOINT = Path("out.h5.checkpoint")
TRIGGER = Path("trigger")

FIT = ("fit", "in.h5", "-o", "out.h5")
# Its budgets make it read in every iteration, so that slow reads make it last on any device.
BUDGETS = ("--host-memory", "20M", "--device-memory", "12M", "--threads", 1)
SLOW_FIT = (*FIT, "-k", 8, "--tol", 0, "--max-iter", 15, *BUDGETS)

started = []


def command(words, launcher=(), program=PROGRAM):
    takes_device = len(words) > 0 and words[0] in ("fit", "assign", "quantize") and "--device" not in words
    return [*launcher, str(program), *map(str, words), *(["--device", DEVICE] if takes_device else [])]


def start(*words, launcher=(), program=PROGRAM, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    started.append(subprocess.Popen(command(words, launcher, program), env=environment, errors="replace", **options))
    return started[-1]


def finish(process, status=0, timeout=120):
    """Requires this exit status; None stands for any failure."""
    out, err = process.communicate(timeout=timeout)
    started.remove(process)
    assert process.returncode != 0 if status is None else process.returncode == status, err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(*words, status=0, **options):
    return finish(start(*words, **options), status)


def wait_for(path, process):
    deadline = time.monotonic() + 60
    while not Path(path).exists():
        assert process.poll() is None, f"it ended before {path} appeared: {process.communicate()[1]}"
        assert time.monotonic() < deadline, f"{path} did not appear"
        time.sleep(0.002)


def faults(slow_ms=20, **fault):
    """The environment for faults.c: in.h5 is slow, and the fault strikes once TRIGGER exists."""
    settings = {f"FAULT_{name.upper()}": value for name, value in fault.items()}
    library = PROGRAM.parent / "tests/libcli_faults.so"
    return {"LD_PRELOAD": library, "SLOW_FILE": "/in.h5", "SLOW_MS": slow_ms, "FAULT_TRIGGER": TRIGGER, **settings}


def start_iterating(*words, env=None, **options):
    """Returns SLOW_FIT once it is under way and has left a checkpoint."""
    process = start(*SLOW_FIT, "--checkpoint-every", 0, *words, env=env or faults(), **options)
    wait_for(CHECKPOINT, process)
    return process


def blobs(rows, dims, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.uniform(-10, 10, (12, dims))[rng.integers(0, 12, rows)] + rng.normal(size=(rows, dims))).astype("f4")


def save(path, values):
    with h5py.File(path, "w") as file:
        file["data"] = values
    return path


def load(path="out.h5"):
    """The root's attributes, and every dataset by its path."""
    with h5py.File(path) as file:
        content = dict(file.attrs)
        file.visititems(lambda name, item: content.update({name: item[()]} if isinstance(item, h5py.Dataset) else {}))
        return content


def assert_same(got, want, *more):
    for name in ("centroids", "labels", "counts", "inertia", "iterations", "converged", "history/shift", *more):
        assert np.array_equal(got[name], want[name]), name


def squared_distances(rows, centroids):
    return ((rows.astype("f8")[:, None] - centroids[None]) ** 2).sum(2)


def folder():
    """The names of all files here but the tests' own signals."""
    return {path.name for path in Path().iterdir()} - {TRIGGER.name, "stalled"}
