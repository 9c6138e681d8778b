"""The report's figures against NumPy's, and the page in a browser."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import FIT, blobs, load, run, save, squared_distances

MARKUP = '"><img src=x><script>document.title="run"</script>'


def report():
    run("report", "out.h5", "-o", "page.html", "--force")
    return Path("page.html").read_text()


def table(page):
    """Each listed cluster's cells, as lists of words."""
    lines = [re.findall("<t[dh][^>]*>(.*?)</t[dh]>", line) for line in re.findall("<tr>(.*?)</tr>", page)]
    words = [[html.unescape(re.sub("<[^>]*>", "", cell)).split() for cell in line] for line in lines[1:]]
    return {int(cells[0][0]): cells[1:] for cells in words if len(cells) > 1}


def tile(page, name):
    return float(re.search(f"<dt>{name}</dt><dd>([^<]*)", page)[1])


def drop(*names):
    with h5py.File("out.h5", "r+") as file:
        for name in names:
            del file[name]


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_the_table_and_the_tiles_are_right_wherever_the_profile_comes_from(rows, metric):
    run(*FIT, "-k", 7, "--metric", metric, "--distances")
    result, page = load(), report()
    labels, distances = result["labels"], result["distances"]
    between = np.sqrt(squared_distances(result["centroids"], result["centroids"])) + np.diag([np.inf] * 7)
    assert list(table(page)) == np.argsort(-result["counts"], kind="stable").tolist()
    for cluster, (size, spread, nearest, typical, outlying) in table(page).items():
        own = np.flatnonzero(labels == cluster)
        by_distance = np.sort(distances[own])
        assert int(size[0]) == len(own)
        assert result["profile/mean_distances"][cluster] == pytest.approx(by_distance.mean(), rel=2e-7)
        assert float(spread[0]) == pytest.approx(np.sqrt(by_distance.mean()), rel=0.006)
        assert int(nearest[0]) == between[cluster].argmin()
        assert float(nearest[2]) == pytest.approx(between[cluster].min(), rel=0.006)
        examples = [int(row) for row in typical + outlying]
        assert set(examples) <= set(own)
        assert distances[examples] == pytest.approx(by_distance[[0, 1, 2, -1, -2]], rel=2e-4)
    edges = zip(result["profile/histogram/low"], result["profile/histogram/high"], strict=True)
    in_bins = [np.sum((low <= distances) & (distances < high)) for low, high in edges]
    assert (result["profile/histogram/rows"].tolist(), sum(in_bins)) == (in_bins, 2000)
    assert tile(page, "Median distance") == pytest.approx(np.sqrt(np.median(distances)), rel=0.01)
    scaled = rows if metric == "l2" else rows / np.linalg.norm(rows, axis=1, keepdims=True)
    own, other = np.sqrt(np.sort(squared_distances(scaled, result["centroids"]))[:, :2]).T
    assert tile(page, "Silhouette") == pytest.approx(np.mean(1 - own / other), abs=0.006)
    assert "sample" not in page

    for source in ("profile", "distances"):  # The preview holds all of these few rows.
        drop(source)
        assert table(report()) == table(page)


def test_figures_of_a_sample_say_so(rows):
    run(*FIT, "-k", 3, "--sample", 50, "--preview-rows", 100)
    page = report()
    assert "training sample of 50 rows" in page
    assert page.count("From a sample of 100 rows") == 1
    drop("profile")
    page = report()
    assert page.count("From a sample of 100 rows") == 4
    assert {int(cells[3][0]) for cells in table(page).values()} <= set(load()["preview/row_numbers"])


def test_a_confidential_result_names_no_row(rows):
    run(*FIT, "-k", 3, "--preview-rows", 0)
    assert not [name for name in load() if name.startswith(("preview", "profile"))]
    assert "<bdi" not in report()
    assert len(table(report())) == 3


def test_of_many_clusters_the_remarkable_ones_are_listed():
    rng = np.random.default_rng(0)
    centroids = 1000.0 * np.arange(300)[:, None] + [0, 0]
    sizes, spreads = rng.integers(20, 40, 300), rng.uniform(1, 2, 300)
    sizes[[7, 8, 9, 10, 11]], spreads[[9, 10, 11]] = (900, 2, 30, 30, 30), (20, 0, 1)
    labels = np.repeat(np.arange(300), sizes)
    values = centroids[labels] + rng.normal(size=(len(labels), 2)) * spreads[labels, None]
    run("assign", save("in.h5", values), "--centroids", save("c.h5", centroids), "-o", "out.h5")
    result = load()
    firsts = dict(zip(result["profile/listed/reason"][::12], result["profile/listed/cluster"][::12], strict=True))
    assert list(firsts.items())[:4] == [(b"largest", 7), (b"smallest", 8), (b"widest", 9), (b"tightest", 10)]
    assert len(table(report())) == 60


def test_named_columns_say_what_sets_a_cluster_apart():
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1, 2], [500, 300, 200])
    # The noise spans more than the other columns, and the constant is no sum of powers of two.
    values = np.c_[rng.normal(size=1000) * 3, (group == 1) * 20.0, 50.0 - (group == 2) * 20, np.full(1000, 0.1)]
    np.savetxt("in.csv", values, delimiter=",", header="noise,<b>rich,old,constant", comments="")
    run("fit", "in.csv", "-k", 3, "-o", "out.h5")
    page = report()
    assert [cells[3] for cells in table(page).values()] == [
        ["<b>rich", "0", "old", "50"],
        ["<b>rich", "20", "old", "50"],
        ["old", "30", "<b>rich", "0"],
    ]
    assert re.findall('class="(above|below)"', page) == ["below", "above", "above", "above", "below", "below"]
    assert "<b>" not in page


def test_rows_go_by_their_ids_and_an_id_is_never_markup(rows):
    ids = [f"<i>{row}&" for row in range(2000)]
    lines = [",".join([name, *map(repr, values.tolist())]) for name, values in zip(ids, rows, strict=True)]
    for name, part in (("a.csv", lines[:700]), ("b.csv", lines[700:])):
        Path(name).write_text("\n".join(["name,a,b,c,d,e,f", *part]))
    run(*FIT, "-k", 4)
    by_number = [[ids[int(row)] for row in cells[-2] + cells[-1]] for cells in table(report()).values()]
    run("fit", "a.csv", "b.csv", "--id-column", "name", "-k", 4, "-o", "out.h5")
    page = report()
    assert [cells[-2] + cells[-1] for cells in table(page).values()] == by_number
    assert "<i>" not in page


def test_equal_rows_and_empty_clusters_give_no_nan():
    for clusters in (3, 30):
        run("fit", save("in.h5", np.ones((40, 2))), "-k", clusters, "-o", "out.h5")
        assert not re.search(r"\b(nan|inf)\b", report().split("<body>")[1])


@pytest.mark.parametrize("name", ["profile/mean_distances", "profile/listed/cluster", "preview/row_numbers"])
def test_a_damaged_profile_is_refused(rows, name):
    run(*FIT, "-k", 3)
    drop(name)
    with h5py.File("out.h5", "r+") as file:
        file[name] = [7] * (3 if "listed" in name else 2)
    assert "damaged" in run("report", "out.h5", "-o", "page.html", status=1).stderr


MEASURE = """<iframe src="page.html" width="{width}" height="900" onload="
  const page = this.contentDocument, root = page.documentElement;
  const boxes = [...page.querySelectorAll('.tile, section')].map(part => part.getBoundingClientRect());
  const meet = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const spills = mark => {{
    const own = mark.getBoundingClientRect(), card = mark.closest('section').getBoundingClientRect();
    return own.left < card.left || own.right > card.right || own.top < card.top || own.bottom > card.bottom;
  }};
  document.body.textContent = JSON.stringify({{
    too_wide: root.scrollWidth > root.clientWidth,
    overlap: boxes.some(a => boxes.some(b => meet(a, b))),
    spilled: [...page.querySelectorAll('svg *:not(title)')].filter(mark => mark.getBBox().width && spills(mark)).length,
    injected: page.querySelectorAll('img, script').length,
    charts: [...page.querySelectorAll('svg')].filter(chart => chart.getBBox().height > 100).length,
    example: page.querySelector('.examples bdi').textContent}})"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize(("clusters", "width"), [(8, 1200), (500, 380)])
def test_a_browser_lays_the_page_out_and_shows_ids_as_text(clusters, width):
    run("fit", save("in.h5", blobs(5000, 6)), "-k", clusters, "-o", "out.h5")
    with h5py.File("out.h5", "r+") as file:
        file["profile/typical/id"][:] = MARKUP
    report()
    Path("measure.html").write_text(MEASURE.format(width=width))
    offline = ("--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND")
    browser = ("chromium", "--headless", "--no-sandbox", "--user-data-dir=browser", "--allow-file-access-from-files")
    page = Path("measure.html").resolve().as_uri()
    dom = subprocess.run([*browser, *offline, "--dump-dom", page], capture_output=True, text=True, check=True).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom)[1]))
    assert seen == {"too_wide": False, "overlap": False, "spilled": 0, "injected": 0, "charts": 4, "example": MARKUP}
