"""Results and quantizers keep the names of their columns, and later runs go by them."""

import numpy as np
import pytest
from harness import blobs, load, run

NAMES = ["age", "income", "größe", "1-2"]
VALUES = blobs(300, 4).astype("f8")
USES = {
    "assign": (("fit", "-k", 5), ("assign", "--centroids", "model.h5")),
    "init": (("fit", "-k", 5, "--max-iter", 0), ("fit", "--init", "model.h5")),
    "quantizer": (("quantize", "-m", 2, "-k", 5), ("quantize", "--quantizer", "model.h5")),
}


def table(path, values, names):
    np.savetxt(path, values, delimiter=",", header=",".join(names), comments="", encoding="utf-8")
    return path


def outcome():
    result = load()
    return [result[name].tolist() for name in ("centroids", "labels", "codes") if name in result]


@pytest.fixture(params=USES)
def use(request):
    """Runs the command that uses model.h5 on an input."""
    making, using = USES[request.param]
    run(*making, table("train.csv", VALUES, NAMES), "-o", "model.h5")
    assert [name.decode() for name in load("model.h5")["columns"]] == NAMES
    return lambda *words, **options: run(*using, *words, "-o", "out.h5", "-q", **options)


def test_columns_are_found_in_any_order_and_among_others(use):
    use("train.csv")
    expected = outcome()
    table("new.csv", np.c_[VALUES[:, ::-1], np.full(300, np.nan)], ["1-2", "größe", "INCOME", "age", "extra"])
    table("first.csv", VALUES[:100], NAMES)
    table("rest.csv", VALUES[100:, ::-1], NAMES[::-1])
    np.save("nameless.npy", VALUES)
    for words in (["new.csv"], ["new.csv", "--columns", "1-4"], ["first.csv", "rest.csv"], ["nameless.npy"]):
        assert use(*words).stderr == ""
        assert outcome() == expected
    assert [name.decode() for name in load()["columns"]] == NAMES


def test_other_names_go_by_position_only_with_a_warning(use):
    use("train.csv")
    expected = outcome()
    assert '"a" stands for "age" of model.h5' in use(table("new.csv", VALUES, "abcd")).stderr
    assert outcome() == expected
    refusal = use(table("new.csv", VALUES, ["age", "salary", *NAMES[2:]]), status=1).stderr
    for part in ('new.csv: it lacks the column "income"', "model.h5", "--columns"):
        assert part in refusal
    assert '"salary" stands for "income"' in use("new.csv", "--columns", "1-4").stderr
    assert outcome() == expected


def test_a_table_of_centroids_names_its_columns_too():
    words = ("assign", table("in.csv", VALUES, NAMES), "-o", "out.h5", "--centroids")
    run(*words, table("c.csv", VALUES[:5], NAMES))
    expected = load()
    run(*words, table("c.csv", VALUES[:5, ::-1], NAMES[::-1]))
    assert np.array_equal(load()["labels"], expected["labels"])
    assert load()["labels"][:5].tolist() == [0, 1, 2, 3, 4]
