from test_harness import benchmark

from benchmarks import other_cards
from benchmarks.arrays import HostArrays
from benchmarks.entrant import Entrant
from benchmarks.shapes import parse_shape


def test_ours_is_timed_and_checked_where_the_peer_cannot_run(tmp_path):
    done, records = benchmark(tmp_path, "other-cards", "--shapes", "2x500x8:9", "--json-only")
    assert done.returncode == 0, done.stdout + done.stderr
    record = records["other-cards", "2x500x8:9"]
    assert record["labels_right"]
    assert "| 2 x 500 x 8 | 9 |" in done.stdout
    assert "it needs a GPU" in done.stdout

    record["iteration_seconds"] = {"flashkmeans": 0.002, "flashlib": 0.003}
    assert "| 2.00 | 3.00 | 1.50x |" in other_cards.by_study([record])["other-cards"]


def test_a_wrong_label_is_noticed():
    ours = Entrant("flashkmeans", parse_shape("500x8:9"), HostArrays(), None)
    ours.time(3)
    ours.last.labels = (ours.last.labels + (ours.last.labels == 0)).astype("int32")
    assert not other_cards.last_step_right(ours)
