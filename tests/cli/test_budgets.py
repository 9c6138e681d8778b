"""--host-memory covers what the program holds as well as what the library does."""

import os
import re

import h5py
import numpy as np
import pytest
from harness import run, save

MIB = 1 << 20
ON_ONE_CORE = ("--device", "cpu", "--threads", 1, "-q", "-o", "out.h5")
# The kernel's own figure would include this process, from which the program is forked.
WITH_PEAK = ("/usr/bin/time", "--quiet", "--format", "%M", "--output", "peak")


def advice(done):
    number, unit = re.search(r"needs at least (\d+) ([KM])iB", done.stderr).groups()
    return int(number) << {"K": 10, "M": 20}[unit]


def peak():
    with open("peak") as file:
        return int(file.read()) << 10


@pytest.mark.skipif(not os.path.exists(WITH_PEAK[0]), reason="needs GNU time")
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("assign", "few.h5", "--centroids", "many.h5"), "the centroids of many.h5"),
        (("fit", "many.h5", "-k", 2, "--max-iter", 1, "--preview-rows", 100_000), "--preview-rows"),
    ],
    ids=["centroids", "preview"],
)
def test_the_programs_own_share_is_refused_cheaply_or_kept_within_the_budget(words, cause):
    values = np.random.default_rng(0).standard_normal((40_000, 128))
    save("many.h5", values)
    save("few.h5", values[:50])
    run("assign", "few.h5", "--centroids", "few.h5", *ON_ONE_CORE, launcher=WITH_PEAK)
    idle = peak()
    refusal = run(*words, *ON_ONE_CORE, "--host-memory", "8M", launcher=WITH_PEAK, status=1)
    assert "budget of 8 MiB is too small" in refusal.stderr
    assert cause in refusal.stderr
    assert peak() - idle < 8 * MIB
    run(*words, *ON_ONE_CORE, "--host-memory", advice(refusal), launcher=WITH_PEAK)
    assert values.nbytes < peak() - idle < advice(refusal)


@pytest.mark.parametrize(
    "words",
    [
        ("fit", "in.h5", "-k", 17, "--max-iter", 1, "--distances", "--lists"),
        ("fit", "in.h5", "--init", "start.h5", "--max-iter", 1, "--sample", 5000, "--preview-rows", 0),
        ("assign", "in.h5", "--centroids", "start.h5"),
        ("assign", "packed.h5", "packed.h5", "--centroids", "start.h5"),
        ("quantize", "in.h5", "-m", 2, "-k", 16, "--max-iter", 1),
        ("quantize", "in.h5", "--kind", "residual", "-m", 3, "-k", 16, "--max-iter", 1),
    ],
    ids=lambda words: " ".join(map(str, words[:3])),
)
def test_the_budget_that_a_refusal_advises_is_accepted(words):
    values = np.random.default_rng(0).standard_normal((20_001, 8), "f4")
    save("in.h5", values)
    save("start.h5", values[:500])
    with h5py.File("packed.h5", "w") as file:
        file.create_dataset("data", data=values, chunks=(1000, 8), compression="gzip")
    needed = advice(run(*words, *ON_ONE_CORE, "--host-memory", "1K", status=1))
    run(*words, *ON_ONE_CORE, "--host-memory", needed)
    run(
        *words, *ON_ONE_CORE, "--host-memory", advice(run(*words, *ON_ONE_CORE, "--host-memory", needed // 2, status=1))
    )
