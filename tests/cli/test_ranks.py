"""Several processes under Open MPI's mpirun."""

import errno
import json
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from harness import (
    CHECKPOINT,
    FIT,
    PROGRAM,
    SLOW_FIT,
    TRIGGER,
    assert_same,
    faults,
    finish,
    folder,
    load,
    run,
    save,
    start,
    start_iterating,
    wait_for,
)

MODULE = PROGRAM.with_name("libflashkmeans_mpi.so")
needs_mpi = pytest.mark.skipif(not (MODULE.exists() and shutil.which("mpirun")), reason="built without MPI")


def ranks(count):
    # Naming the transport saves probing for network cards, which takes longer than these jobs.
    quick = ("--mca", "pml", "ob1", "--mca", "btl", "self,vader")
    return ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", *quick, "-n", str(count))


def only_message(done):
    (message,) = re.findall("^flashkmeans: (.*)", done.stderr, re.MULTILINE)
    return message


def rank_processes(launcher):
    lists = Path(f"/proc/{launcher.pid}/task").glob("*/children")
    return sorted(int(pid) for children in lists for pid in children.read_text().split())


@needs_mpi
def test_ranks_give_one_result_with_the_same_bits(rows):
    start_ = save("start.h5", np.vstack([rows[:4], rows[:2] + 1000]))  # The last two start out empty.
    words = (*FIT, "-k", 9, "--init", start_, "--grow", "--weights", save("w.h5", np.arange(2000.0) % 3))
    words = (*words, "--distances", "--lists", "--preview-rows", 99, "--json")
    run(*words)
    alone = load()
    assert alone["history/refilled"].sum() > 0
    done = run(*words, launcher=ranks(3))
    assert json.loads(done.stdout)["ranks"] == 3
    assert done.stderr.count("] checking") == 1
    assert_same(
        load(), alone, "distances", "order", *(name for name in alone if name.startswith(("preview/", "profile/")))
    )


@needs_mpi
def test_no_page_of_the_result_has_two_writers():
    """NFS would send back both machines' copies of the page, and the later would undo the earlier."""
    save("in.h5", np.random.default_rng(0).normal(size=(150_001, 9)))
    words = (*FIT, "-k", 5, "--max-iter", 1, "--distances", "--lists", "--nearest", 3, "--block-rows", 3000)
    run(*words)
    alone = load()
    run(*words, launcher=ranks(3), env={**faults(slow_ms=0, file="out.h5.partial"), "WRITE_LOG": "writes"})
    assert_same(load(), alone, "distances", "order", "nearest", "nearest_distances", "preview/rows", "preview/labels")
    pages = [set(), set(), set()]
    for rank, offset, size in np.loadtxt("writes", "i8"):
        pages[rank] |= set(range(offset >> 16, (offset + size - 1 >> 16) + 1))
    assert all(pages)
    assert sum(map(len, pages)) == len(set.union(*pages))


@needs_mpi
def test_assign_with_more_ranks_than_rows(rows):
    words = ("assign", save("two.h5", rows[[5, 2]]), "--centroids", save("c.h5", rows[:7]), "-o", "out.h5")
    assert run(*words, launcher=ranks(3)).stdout.count("Assigned") == 1
    assert load()["labels"].tolist() == [5, 2]
    run(*words[:-2], "--export-labels", "labels.npy", launcher=ranks(3))
    assert np.load("labels.npy").tolist() == [5, 2]


@needs_mpi
@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ((*FIT, "-k", 3, "--sede", 1), 2, "did you mean --seed?"),
        (("fit", "in.h5", "-k", 3, "-o", "absent/out.h5"), 1, "absent/out.h5"),
        ((*FIT, "-k", 3), 1, "row 1999"),
    ],
    ids=["on all ranks", "on the first before the run", "on the last in the run"],
)
def test_a_failure_is_reported_once(rows, words, status, message):
    rows[-1, 0] = np.inf
    save("in.h5", rows)
    assert message in only_message(run(*words, launcher=ranks(2), status=status))
    assert folder() == {"in.h5"}


@needs_mpi
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"call": "pread", "file": "/in.h5", "errno": errno.EIO, "rank": 1}, "in.h5: .*Input/output error.*rank 1"),
        ({"call": "pwrite", "file": "checkpoint.partial", "errno": errno.ENOSPC, "rank": 0}, "No space left"),
    ],
)
def test_a_disk_error_on_one_rank_ends_all(unbroken, fault, message):
    process = start_iterating(launcher=ranks(2), env=faults(**fault))
    TRIGGER.touch()
    assert re.search(message, only_message(finish(process, 1, timeout=30)))
    assert folder() == {"in.h5", CHECKPOINT.name}


@needs_mpi
def test_a_failure_after_the_run_is_reported_once(rows):
    TRIGGER.touch()
    fault = faults(slow_ms=0, call="pwrite", file="labels.npy.partial", errno=errno.ENOSPC)
    done = run(*FIT, "-k", 3, "--export-labels", "labels.npy", launcher=ranks(2), env=fault, status=1)
    assert "labels.npy: cannot write" in only_message(done)
    assert folder() == {"in.h5", "out.h5"}


@needs_mpi
def test_a_failed_rank_does_not_wait_for_one_that_hangs(rows):
    TRIGGER.touch()
    first = ("mpirun", *ranks(1)[1:], str(PROGRAM), "fit", "absent.h5", "-k", "3", "-o", "out.h5", ":", "-n", "1")
    process = start(*FIT, "-k", 3, launcher=first, env=faults(call="pread", file="/in.h5", rank=1))
    wait_for("stalled", process)
    assert "absent.h5" in only_message(finish(process, 1, timeout=30))
    assert folder() == {"in.h5"}


@needs_mpi
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_rank_ends_all_and_other_ranks_resume(unbroken, how):
    process = start_iterating(launcher=ranks(2), env=faults(slow_ms=40))
    os.kill(rank_processes(process)[-1], how)
    finish(process, 128 + how, timeout=30)
    assert not Path("out.h5").exists()
    assert "resuming" in run(*SLOW_FIT, "--resume", launcher=ranks(3)).stderr
    assert_same(load(), unbroken)
    assert folder() == {"in.h5", "out.h5"}


@needs_mpi
def test_ranks_with_different_jobs_are_refused_unless_mpi_is_off(rows):
    each_its_own = (*ranks(2), "sh", "-c", 'r=$OMPI_COMM_WORLD_RANK; exec "$0" "$@" --seed $r -o $r.h5')
    words = ("fit", "in.h5", "-k", 3)
    assert "FLASHKMEANS_MPI=off" in only_message(run(*words, launcher=each_its_own, status=2))
    run(*words, launcher=each_its_own, env={"FLASHKMEANS_MPI": "off"})
    assert [load(f"{rank}.h5")["seed"] for rank in range(2)] == [0, 1]


@needs_mpi
def test_a_library_caller_brings_its_own_communicator():
    done = run(2**23 + 5, program=PROGRAM.parent / "tests/mpi_caller", launcher=ranks(3))
    assert sorted(done.stdout.splitlines()) == [f"one of {size}: sums right, fit right" for size in (1, 2, 2)]


@pytest.mark.parametrize(("module", "cause"), [(None, "built without MPI"), (b"no library", "MPI cannot be loaded")])
def test_without_mpi_one_process_runs_and_several_are_refused(rows, module, cause):
    program = Path(shutil.copy(PROGRAM, ".")).resolve()
    if module:
        Path(MODULE.name).write_bytes(module)
    srun = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_PROCID": 0}
    assert cause in run(*FIT, "-k", 3, program=program, env=srun, status=1).stderr
    run(*FIT, "-k", 3, program=program, env={"SLURM_NTASKS": 8, "SLURM_PROCID": 0})
    assert load()["ranks"] == 1


@needs_mpi
def test_a_launcher_that_mpi_does_not_know_is_refused(rows):
    another_mpi = {"MV2_COMM_WORLD_SIZE": 2, "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self"}
    assert "but MPI joined 1" in run(*FIT, "-k", 3, env=another_mpi, status=1).stderr
