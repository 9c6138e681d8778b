"""The harness from end to end, on tiny shapes with the CPU peers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]


def benchmark(folder, *arguments, environment=None):
    output = folder / "results.json"
    program = ["--program", os.environ["FLASHKMEANS_PROGRAM"]] if "FLASHKMEANS_PROGRAM" in os.environ else []
    fixed = ["--device", "cpu", "--repeats", "1", "--scratch", folder, "-o", output, *program]
    done = subprocess.run(
        [ROOT / "scripts/benchmark", *fixed, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHON": sys.executable, "OMP_NUM_THREADS": "1"} | (environment or {}),
    )
    records = json.loads(output.read_text())["records"] if output.exists() else []
    return done, {(record["study"], record["name"]): record for record in records}


def test_compares_with_the_cpu_peers(tmp_path):
    peers = "command,scikit-learn,faiss-cpu,plain,cuml"
    done, records = benchmark(tmp_path, "--shapes", "3000x16:12,3x500x4:5:float16", "--peers", peers, "--repeats", "2")
    assert done.returncode == 0, done.stderr
    single, batch = records["cpu", "3000x16:12"], records["cpu", "3x500x4:5:float16"]
    for record in single, batch:
        assert record["check"] == {"truth": "whole run", "wrong_labels": 0, "centroids_right": True, "passed": True}
    for name in "flashkmeans", "command":
        assert single["contenders"][name]["labels_differ"] == 0
        assert single["contenders"][name]["runs_agree"]
    for name in "scikit-learn", "faiss-cpu":
        assert single["contenders"][name]["labels_differ"] < 0.05
        assert single["contenders"][name]["inertia"] == pytest.approx(single["contenders"]["command"]["inertia"], 1e-3)
        assert batch["contenders"][name]["status"] == "unsupported"
    assert single["contenders"]["cuml"] == {"status": "unsupported", "reason": "it needs a GPU"}
    assert "`3000x16:12`" in done.stdout
    assert "`3000x16:12`" in (tmp_path / "results.md").read_text()


def test_a_broken_peer_costs_only_its_own_row(tmp_path):
    (tmp_path / "faiss.py").write_text("import os\nos.abort()\n")
    (tmp_path / "fastkmeans.py").write_text("import a_module_that_is_not_installed\n")
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["vectors"] = np.random.default_rng(0).integers(0, 256, (900, 6), dtype="u1")
    done, records = benchmark(
        tmp_path,
        *("--file", tmp_path / "rows.h5", "-k", "7", "--peers", "faiss-cpu,fastkmeans,plain"),
        *("--check", "0", "--slow", "0", "--json-only"),
        environment={"PYTHONPATH": f"{tmp_path}:{os.getenv('PYTHONPATH', '')}"},
    )
    assert done.returncode == 0, done.stderr
    record = records["cpu", "rows.h5"]
    statuses = {name: entry["status"] for name, entry in record["contenders"].items()}
    assert statuses == {"flashkmeans": "ok", "faiss-cpu": "failed", "fastkmeans": "missing", "plain": "ok"}
    assert record["contenders"]["plain"]["shortened"]
    assert "inertia" not in record["contenders"]["plain"]
    assert record["check"]["truth"] == "last step"


def test_streaming_and_the_studies_that_need_no_gpu(tmp_path):
    studies = ["streaming", "seeding", "first-call", "ablation", "sweep", "small-calls"]
    done, records = benchmark(tmp_path, *studies, "--shrink", "20000", "--shapes", "2000x8:9", "--json-only")
    assert done.returncode == 0, done.stdout + done.stderr
    assert records.pop(("sweep", "2000x8:9"))["status"] == "unsupported"
    assert [key for key, record in records.items() if "status" in record] == []
    assert records["small-calls", "2000x8:9"]["labels_right"]
    assert "| 2,000 x 8 | 9 | float32 |" in done.stdout
    assert records["streaming", "past-2^31/20000"]["counts_right"]
    assert records["streaming", "past-2^31/20000"]["last_labels_right"]
    assert len(records["streaming", "column-chunks/20000"]["each_iteration_seconds"]) == 3
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shapes", "10x4:11"], "K at most N"),
        (["--shapes", "nonsense"], "nonsense"),
        (["--peers", "nobody"], "nobody"),
        (["--file", "absent.h5", "-k", "3"], "absent.h5"),
    ],
)
def test_wrong_usage_is_named(tmp_path, arguments, message):
    done, records = benchmark(tmp_path, *arguments)
    assert (done.returncode, records) == (2, {})
    assert message in done.stderr


def test_races_to_a_held_out_loss(tmp_path):
    generator = np.random.default_rng(0)
    np.save(
        tmp_path / "rows.npy",
        generator.integers(0, 200, (60, 64))[generator.integers(0, 60, 4000)]
        + generator.normal(size=(4000, 64)).astype("f4"),
    )
    done, records = benchmark(tmp_path, "loss", "--file", tmp_path / "rows.npy", "-k", "50")
    assert done.returncode == 0, done.stderr
    record = records["loss", "rows.npy"]
    assert record["bar"] == record["curves"]["Lloyd"][-1]["loss"]
    assert record["default"]["loss"] < record["bar"]
    assert {"MiniBatchKMeans", "SuperKMeans"} <= set(record["curves"]) | set(record["troubles"])
    assert "loss.svg" in (tmp_path / "results.md").read_text()
