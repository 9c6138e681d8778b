"""Runs each recipe of docs/recipes.md on a small input whose right answer is known."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

PAGE = Path(__file__).parents[2] / "docs/recipes.md"
RECIPES = dict(re.findall(r"^## ([^\n]*)\n(.*?)(?=^## |\Z)", PAGE.read_text(), re.DOTALL | re.MULTILINE))


@pytest.fixture
def follow(program, tmp_path, monkeypatch):
    """Runs a recipe's blocks in their order, and returns its Python variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)

    def run(title):
        variables = {}
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```", RECIPES[title], re.DOTALL | re.MULTILINE):
            if language == "sh":
                subprocess.run(["sh", "-ec", code], check=True)
            else:
                exec(code, variables)
        return variables

    return run


def groups(rows, dims, count, spread):
    random = np.random.default_rng(0)
    group = random.integers(count, size=rows)
    return (random.normal(size=(count, dims))[group] + spread * random.normal(size=(rows, dims))).astype("f4"), group


def test_every_recipe_has_a_test():
    assert {"test_" + re.sub(r"\W", "_", title.lower()) for title in RECIPES} <= globals().keys()


def test_an_ivf_pq_index(follow):
    faiss = pytest.importorskip("faiss")
    x, _ = groups(2000, 32, 20, 0.5)
    np.save("vectors.npy", x)
    follow("An IVF-PQ index")
    assert (faiss.read_index("vectors.index").search(x, 1)[1].ravel() == np.arange(len(x))).mean() > 0.99
    with pytest.importorskip("h5py").File("ivfpq.h5") as file:
        assert (file["codes"].shape, file["labels"].shape) == ((2000, 16), (2000,))


def test_deduplication(follow):
    pl = pytest.importorskip("polars")
    x, _ = groups(3000, 32, 100, 0.5)
    x[2900:] = 2 * x[:100]
    table = pl.DataFrame({"id": [f"page-{row}" for row in range(len(x))], "embedding": list(x)})
    os.mkdir("embeddings")
    for number, shard in enumerate(table.iter_slices(1000)):
        shard.write_parquet(f"embeddings/part-{number}.parquet")
    follow("Deduplication")
    copies = [int(name.removeprefix("page-")) for name in pl.read_parquet("copies.parquet")["id"]]
    assert sorted(row % 2900 for row in copies) == list(range(100))


def test_speech_units(follow):
    h5py = pytest.importorskip("h5py")
    x, _ = groups(1500, 16, 40, 0.3)
    utterances = dict(zip(("anna", "ben", "cleo"), np.split(x, [300, 1000]), strict=True))
    os.mkdir("features")
    for name, frames in utterances.items():
        np.save(f"features/{name}.npy", frames.repeat(2, axis=0))
    follow("Speech units")
    with h5py.File("units.h5") as result:
        centroids = result["centroids"][:]
    for line, (name, frames) in zip(Path("units.txt").read_text().splitlines(), utterances.items(), strict=True):
        units = ((frames[:, None] - centroids) ** 2).sum(2).argmin(1)
        assert line.split() == [name, *map(str, units[np.diff(units, prepend=-1) != 0])]


def test_residual_tokens(follow):
    h5py = pytest.importorskip("h5py")
    x, _ = groups(1500, 8, 20, 0.5)
    np.save("items.npy", x)
    np.save("new-items.npy", x[:50])
    variables = follow("Residual tokens")
    assert ((variables["decoded"] - x) ** 2).mean() < 0.01 * x.var()
    with h5py.File("new-tokens.h5") as new:
        np.testing.assert_array_equal(new["codes"], variables["tokens"][:50])


def test_single_cells(follow):
    h5py = pytest.importorskip("h5py")
    pytest.importorskip("pandas")
    x, kinds = groups(600, 20, 12, 0.1)
    names = [f"cell-{row}" for row in range(len(x))]
    with h5py.File("cells.h5ad", "w") as file:
        file.update({"X": np.zeros((len(x), 50)), "obsm/X_pca": x, "obs/_index": names})
        file["obs"].attrs["_index"] = "_index"
    clusters = follow("Single cells")["clusters"]
    assert list(clusters.index) == names
    assert len(set(zip(clusters, kinds, strict=True))) == clusters.nunique() == 12
    assert "cell-" in Path("cells.html").read_text()
