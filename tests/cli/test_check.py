import json

import pytest
from harness import DEVICE, load, run


def test_the_check_names_each_kernel_path_and_the_version():
    (check,) = json.loads(run("info", "--check", "--device", "cpu", "--json").stdout)["checks"]
    assert check["passed"] and check["kernels"][-1]["name"] == "baseline"
    assert all(path["labels"] > 10_000 and not path["faults"] for path in check["kernels"])
    text = run("info", "--check", "--device", "cpu").stdout
    assert run("--version").stdout.split()[-1] in text and "Only the CPU was checked" in text


@pytest.mark.skipif(not DEVICE.startswith("cuda"), reason="there is no GPU to test")
def test_a_run_without_tensor_cores_says_so_and_changes_nothing(rows):
    for name, setting in (("usual.h5", "auto"), ("plain.h5", "off")):
        done = run("fit", "in.h5", "-k", 9, "-o", name, "--quiet", env={"FLASHKMEANS_TENSOR_CORES": setting})
        assert done.stderr.count("without its tensor cores") == (setting == "off")
    assert (load("usual.h5")["centroids"] == load("plain.h5")["centroids"]).all()
