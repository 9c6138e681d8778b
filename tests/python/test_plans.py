"""Plans, threads, signals and processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from same import assert_same

import flashkmeans
from flashkmeans import _kmeans
from flashkmeans._frameworks import NUMPY


def test_no_resource_or_switch_changes_a_result(x):
    tuning = {"skipping": True, "changed_rows_only": False, "overlap": False, "block_rows": 128, "kernel": "auto"}
    plan = flashkmeans.Plan("cpu", host_memory="64M", threads=1, tuning=tuning)
    expected = flashkmeans.fit(x, 5)
    result = plan.fit(x, 5)
    assert_same(result, expected)
    assert result.memory.block_rows == plan.memory_plan(x, 5).block_rows == 128
    plan.release_memory()
    np.testing.assert_array_equal(plan.assign(x, expected.centroids).labels, expected.labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"tuning": {"speed": 1}}, "speed"), ({"tuning": {"kernel": "x"}}, "wgmma"), ({"host_memory": "lots"}, "lots")],
)
def test_wrong_resources_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        flashkmeans.Plan(**options)


def test_too_small_a_budget_is_a_memory_error(x):
    with pytest.raises(MemoryError):
        flashkmeans.Plan("cpu", host_memory=100).fit(x, 500)


def test_idle_plans_give_way_when_an_output_cannot_be_allocated(x, monkeypatch):
    expected = flashkmeans.fit(x, 5, device="cpu")

    def empty(like, shape, dtype):
        if any(_kmeans._idle_engines.values()):
            raise MemoryError
        return np.empty(shape, dtype)

    assert _kmeans._idle_engines["cpu"]
    monkeypatch.setattr(NUMPY, "empty", empty)
    assert_same(flashkmeans.Plan().fit(x, 5), expected)


def on_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_an_idle_plan_gives_its_memory_to_a_fit_that_would_stream(tmp_path):
    pytest.importorskip("flashkmeans._files")
    path = tmp_path / "rows.npy"
    np.save(path, np.ones((1 << 19, 48), np.float32))
    idle = flashkmeans.Plan("cpu")
    on_another_thread(lambda: idle.fit(path, 1))
    flashkmeans.fit(path, 1, device="cpu")
    assert idle._engine.holds_memory, "there was room for both"
    held = resident_bytes()
    assert flashkmeans.Plan("cpu", host_memory="16M").fit(path, 1).memory.streamed_rows > 0
    assert resident_bytes() < held - path.stat().st_size / 2


def test_a_failed_allocation_frees_idle_plans_and_spares_running_ones(x):
    idle, running = flashkmeans.Plan(), flashkmeans.Plan()
    idle.fit(x, 5)

    def run_short():
        with pytest.raises(MemoryError):
            flashkmeans.Plan("cpu", host_memory=100).fit(x, 500)

    def meanwhile(_):
        run_short()
        on_another_thread(run_short)

    result = running.fit(x, 5, on_progress=meanwhile)
    assert (idle._engine.holds_memory, running._engine.holds_memory) == (False, True)
    assert_same(result, idle.fit(x, 5))


@pytest.mark.parametrize("holder", ["plan", "fit"])
def test_gpu_memory_that_idles_is_not_lost_to_another_threads_fit(cuda_torch, holder):
    torch = cuda_torch
    rows = np.random.default_rng(0).random((1 << 22, 64), np.float32)
    options = {"init": rows[:16], "max_iter": 1}
    flashkmeans.release_memory()
    torch.cuda.empty_cache()
    idle = flashkmeans.Plan("cuda") if holder == "plan" else "cuda"
    on_another_thread(lambda: flashkmeans.fit(rows, device=idle, **options))
    # With the driver's share set aside, the rows fit only if nearly all of the idle memory comes back.
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - rows.nbytes * 3 // 4, dtype=torch.uint8, device="cuda")
    try:
        assert flashkmeans.fit(rows, device="cuda:0", **options).memory.resident_rows == len(rows)
    finally:
        del ballast
        torch.cuda.empty_cache()


def test_the_callback_sees_progress_and_can_stop_the_run(x):
    seen = []
    assert_same(flashkmeans.fit(x, 5, on_progress=seen.append), flashkmeans.fit(x, 5))
    assert seen[0].phase == "checking"
    assert max(progress.rows_total for progress in seen) == len(x)
    with pytest.raises(flashkmeans.Cancelled):
        flashkmeans.fit(x, 5, on_progress=lambda progress: False)
    with pytest.raises(ZeroDivisionError):
        flashkmeans.fit(x, 5, on_progress=lambda progress: 1 / 0)


def test_calls_may_nest_but_not_on_one_plan(x):
    assert_same(flashkmeans.fit(x, 5, on_progress=lambda _: flashkmeans.fit(x + 1, 3)), flashkmeans.fit(x, 5))
    plan = flashkmeans.Plan()
    with pytest.raises(RuntimeError, match="own progress callback"):
        plan.fit(x, 5, on_progress=lambda _: plan.fit(x, 3))
    assert_same(plan.fit(x, 5), flashkmeans.fit(x, 5))


@pytest.mark.parametrize("shared_plan", [False, True])
def test_threads_get_their_own_results(x, shared_plan):
    fit = flashkmeans.Plan().fit if shared_plan else flashkmeans.fit
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: fit(x, k), range(2, 14)))
    for k, result in enumerate(results, 2):
        assert_same(result, flashkmeans.fit(x, k))


def test_ctrl_c_from_a_thread_that_needs_the_gil_ends_a_long_run():
    rows = np.random.default_rng(0).random((50_000, 32), np.float32)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    started = time.monotonic()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            flashkmeans.fit(rows, 500, tol=0, n_init=500, device="cpu")
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - started < 10


def inertia_on_cpu(rows):
    return flashkmeans.fit(rows, 50, max_iter=3, device="cpu").inertia


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    rows = np.random.default_rng(0).random((20_000, 8))
    expected = inertia_on_cpu(rows)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(inertia_on_cpu, (rows,)).get(60) == expected


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_can_use_a_plan_that_was_busy_at_the_fork(x):
    plan = flashkmeans.Plan("cpu")
    expected = plan.fit(x, 5)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_same(plan.fit(x, 5), expected))
    inside, forked = threading.Event(), threading.Event()
    busy = threading.Thread(target=lambda: plan.fit(x, 5, on_progress=lambda _: inside.set() or forked.wait()))
    busy.start()
    inside.wait()
    child.start()
    forked.set()
    busy.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_importing_needs_only_numpy():
    heavy = "{'pyarrow', 'pandas', 'sklearn', 'scipy', 'torch', 'jax', 'cupy', 'flashkmeans._files'}"
    script = f"import sys; from flashkmeans import *; fit([[0], [1]], 2); print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
