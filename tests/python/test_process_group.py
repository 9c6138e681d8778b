import subprocess
import sys
from pathlib import Path

import pytest

import flashkmeans


def run_on_ranks(ranks, backend):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    script = Path(__file__).with_name("on_ranks.py")
    done = subprocess.run([*launcher, *loopback, script, backend], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("passed") == ranks


def test_three_ranks_of_gloo(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run_on_ranks(3, "gloo")


def test_a_rank_of_nccl_on_each_gpu(cuda_torch, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    run_on_ranks(min(3, cuda_torch.cuda.device_count()), "nccl")


def test_anything_but_a_group_is_refused(x):
    with pytest.raises(TypeError, match="process_group is 'world'"):
        flashkmeans.fit(x, 3, process_group="world")


def test_importing_the_package_does_not_import_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    subprocess.run(
        [sys.executable, "-c", "import flashkmeans; flashkmeans.fit([[0], [1]], 2)"], cwd=tmp_path, check=True
    )
