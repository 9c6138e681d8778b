"""Help, mistakes, and what the commands print."""

import json
import re
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import DEVICE, FIT, blobs, folder, load, run, save

COMMANDS = ("fit", "assign", "quantize", "info", "generate", "report", "export", "completion")


def test_help_has_examples_and_the_manual_has_every_flag():
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    overview = run("--help").stdout
    for name in COMMANDS:
        assert f"\n  {name} " in overview
        text = run(name, "--help").stdout
        assert f"flashkmeans {name}" in text.split("Examples:")[1]
        assert set(re.findall(r"--[a-z-]+", text)) <= set(re.findall(r"--[a-z-]+", manual))


def test_version():
    assert re.fullmatch(r"flashkmeans \d+\.\d+\.\d+\n", run("--version").stdout)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "Commands:"),
        (("fti",), "did you mean fit?"),
        ((*FIT, "-k", 3, "--max_iter", 5), "did you mean --max-iter?"),
        ((*FIT, "-k", 3, "--sede=5"), "did you mean --seed?"),
        (("fit", "in.h5", "-k", 3, "--out", "out.h5"), "did you mean --output?"),
        ((*FIT, "-k", 3, "--zzzz"), "flashkmeans fit --help"),
        (FIT, "-k"),
        (("fit", "in.h5", "-k", 3), "-o FILE"),
        (("fit", "-k", 3, "-o", "out.h5"), "needs a file"),
        ((*FIT, "-k", 0), "-k takes a whole number from 1 to 16,777,216"),
        ((*FIT, "-k", -3), "-k takes"),
        ((*FIT, "-k", 2001), "only 2,000"),
        ((*FIT, "-k", 3, "--tol", "nan"), "--tol takes"),
        ((*FIT, "-k", 3, "--seed", -1), "--seed takes"),
        ((*FIT, "-k", 3, "--metric", "l1"), "l2|cosine|dot"),
        ((*FIT, "-k", 3, "--host-memory", "lots"), "64M"),
        ((*FIT, "-k", 3, "--device", "tpu"), "tpu"),
        ((*FIT, "-k", 3, "--frozen", 1), "--init FILE"),
        ((*FIT, "-k", 3, "--dims", 6), "--dtype"),
        ((*FIT, "-k", 3, "--export-labels", "labels.fvecs"), ".npy"),
        ((*FIT, "-k", 3, "--export-labels", "a.npy", "--export-centroids", "./a.npy"), "two outputs"),
        (("assign", "in.h5", "-o", "out.h5"), "--centroids"),
        (("assign", "in.h5", "--centroids", "in.h5"), "-o FILE, or an export"),
        (("assign", "in.h5", "--centroids", "in.h5", "--export-labels", "l.npy", "--lists"), "--lists"),
        *(((*FIT, "-k", 3, "--sample", share), "a share above 0%") for share in ("0%", "101%", "nan%", "%", "5%%")),
        (("quantize", "in.h5", "-o", "out.h5"), "-m"),
        (("generate", "-o", "out.h5", "--rows", 5, "--dims", 2), "-k"),
        (("info", "-k", 3), "needs an input"),
        (("export", "in.h5"), "--labels"),
        (("report", "a.h5", "b.h5", "-o", "out.html"), "b.h5"),
    ],
)
def test_wrong_usage_ends_with_status_2(rows, words, message):
    done = run(*words, status=2)
    assert message in done.stderr
    assert done.stdout == ""
    assert folder() == {"in.h5"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("fit", "absent.h5", "-k", 3, "-o", "out.h5"), "absent.h5"),
        (("fit", "in.h5", "-k", 3, "-o", "absent/out.h5"), "absent/out.h5: cannot write"),
        (("fit", "in.h5", "-k", 3, "-o", ".", "--force"), "folder"),
        ((*FIT, "-k", 3, "--export-labels", "absent/labels.npy"), "absent/labels.npy"),
        ((*FIT, "-k", 3, "--host-memory", "1K"), "memory"),
        ((*FIT, "--init", "narrow.h5"), "narrow.h5: its centroids have 2 dimensions, but the rows have 6"),
        ((*FIT, "--init", "nan.h5"), "nan.h5: row 1 of the centroids holds NaN"),
        ((*FIT, "-k", 3, "--weights", "few.h5"), "few.h5: it holds 3 weights for 2,000 rows"),
        (("report", "in.h5", "-o", "out.html"), "in.h5: it is not a flashkmeans result"),
    ],
)
def test_what_cannot_work_is_reported_before_the_work(rows, words, message):
    save("narrow.h5", rows[:3, :2])
    save("nan.h5", rows[:3] * np.array([[1], [np.nan], [1]]))
    save("few.h5", np.ones(3))
    before = folder()
    done = run(*words, status=1)
    assert message in done.stderr
    assert "checking" not in done.stderr
    assert folder() == before


def test_auto_says_why_it_chose_the_cpu_and_cuda_is_refused(rows):
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}
    assert "GPU" in run(*FIT, "-k", 3, "--device", "cuda", env=no_gpu, status=1).stderr
    assert re.search(r"running on the CPU: \w", run(*FIT, "-k", 3, "--device", "auto", env=no_gpu).stderr)


def test_summary_and_json_agree_with_the_file(rows):
    text = run(*FIT, "-k", 12).stdout
    answer = json.loads(run(*FIT, "-k", 12, "--json").stdout)
    result = load()
    counts = result["counts"]
    assert (answer["rows"], answer["dims"], answer["clusters"], answer["ranks"]) == (2000, 6, 12, 1)
    assert (answer["inertia"], answer["iterations"]) == (result["inertia"], result["iterations"])
    assert answer["converged"] is True
    assert answer["device"].startswith(DEVICE.split(":")[0])
    assert answer["imbalance"] == pytest.approx(12 * (counts**2).sum() / 2000**2)
    assert len(answer["iteration_seconds"]) == answer["iterations"]
    assert 0 < sum(answer["phase_seconds"].values()) <= answer["seconds"]
    assert answer["memory_plan"]["resident_rows"] == 2000
    assert f"{result['iterations']}, converged" in text
    assert f"{result['inertia']:.10g}" in text
    assert f"smallest {counts.min()}, largest {counts.max()} rows" in text


def test_quiet_prints_only_warnings(rows):
    done = run(*FIT, "-k", 3, "--quiet")
    assert (done.stdout, done.stderr) == ("", "")
    save("in.h5", np.tile(rows[:3] / np.float64(10), (7, 1)))
    assert "only 3 distinct rows" in run(*FIT, "-k", 5, "--quiet").stderr


def test_an_answer_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        assert "standard output" in run("--version", stdout=full, status=1).stderr


def test_odd_file_names_survive(rows):
    name = "-it's \udcff.h5"
    Path("in.h5").rename(name)
    answer = run("fit", "-k", 3, "-o", "r\udcff.h5", "--json", "--device", DEVICE, "--", name)
    assert json.loads(answer.stdout)["rows"] == 2000
    assert load("r\udcff.h5")["shards/path"][0] == b"-it's \xff.h5"


def test_info_lists_the_choices_and_plans_memory():
    with h5py.File("in.h5", "w") as file:
        file["left"], file["right"] = blobs(200_000, 32), blobs(10, 3)
    text = run("info", "in.h5").stdout
    assert re.search(r"left +200000 x 32 float32", text)
    assert "--dataset" in text
    assert "cpu" in text
    words = ("info", "in.h5", "-k", 5, "--host-memory", "16M", "--threads", 1, "--device", "cpu", "--json")
    assert "right" in run(*words, status=1).stderr
    plan = json.loads(run(*words, "--dataset", "left").stdout)["memory_plan"]
    assert plan["streamed_rows"] > 0
    assert plan["resident_rows"] + plan["cached_rows"] + plan["streamed_rows"] == 200_000
    assert plan["host_bytes"] <= 16 << 20


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ge", ["generate"]),
        ("fit --max", ["--max-iter", "--max-size"]),
        ("fit --metric c", ["cosine"]),
        ("fit i", ["in.h5"]),
        ("fit --init ''", ["kmeans++", "random", "in.h5"]),
        ("fit -k ''", []),
    ],
)
def test_bash_completion(rows, typed, offered):
    complete = f"COMP_WORDS=(flashkmeans {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _flashkmeans"
    script = f'{run("completion").stdout}\n{complete}; echo "${{COMPREPLY[@]}}"'
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.split() == offered


GENERATE = ("generate", "-o", "out.h5", "--rows", "3e4", "--dims", 19, "--clusters", 4)


def test_generate_gives_the_same_bytes_on_any_threads_and_findable_clusters():
    run(*GENERATE, "--threads", 1)
    alone = Path("out.h5").read_bytes()
    run(*GENERATE, "--threads", 3)
    assert Path("out.h5").read_bytes() == alone
    values = load()["data"]
    run("fit", "out.h5", "-k", 4, "-o", "result.h5")
    result = load("result.h5")
    noise = values - result["centroids"][result["labels"]]
    assert np.allclose(result["counts"], 7500, rtol=0.05)
    assert np.allclose(np.cov(noise.T), np.eye(19), atol=0.04)
    assert np.mean(noise**4) == pytest.approx(3, rel=0.03)
    run(*GENERATE, "--seed", 1)
    assert np.mean(load()["data"] == values) < 0.01


def test_generate_rounds_the_same_values_to_every_type():
    def generated(dtype):
        run(*GENERATE, "--dtype", dtype, "--spread", 2)
        with h5py.File("out.h5") as file:
            return file["data"].id.get_type().get_size(), file["data"].astype("f8")[()]

    exact = generated("f32")[1].astype("f4")
    bits = exact.view("u4")
    bytes_ = np.clip(np.rint(exact * np.float32(9)), -128, 127)
    expected = {
        "f64": (8, exact),
        "f16": (2, exact.astype("f2")),
        "bf16": (2, ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("f4")),
        "i8": (1, bytes_),
        "uint8": (1, bytes_ + 128),
    }
    for dtype, (size, values) in expected.items():
        got_size, got = generated(dtype)
        assert got_size == size
        assert np.allclose(got, values, rtol=0, atol=2**-24), dtype
