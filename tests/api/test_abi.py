"""Programs that were linked to a released libflashkmeans.so keep running with FLASHKMEANS_LIBRARY."""

import os
import shutil
from pathlib import Path

import pytest

pytest.importorskip("elftools")
import abi

LIBRARY = Path(os.environ.get("FLASHKMEANS_LIBRARY", Path(__file__).parents[2] / "build/src/api/libflashkmeans.so"))
RELEASED = Path(__file__).with_name("abi.txt").read_text().splitlines()

ROWS = "  [[nodiscard]] virtual int64_t rows() const = 0;\n"
DIMS = "  [[nodiscard]] virtual int64_t dims() const = 0;\n"
# The header, its text, the text that replaces it, and how the fact starts that is then lost.
BREAKS = [
    ("rows.hpp", ROWS + DIMS, DIMS + ROWS, "flashkmeans::RowSource virtual 1:"),
    ("resources.hpp", "return false; }", "return false; }\nvirtual void wait() {}", "flashkmeans::Communicator:"),
    ("kmeans.hpp", "bool relabel = true;", "bool relabel = true, in_padding;", "flashkmeans::Options:"),
    ("kmeans.hpp", "double tol =", "int64_t tol =", "flashkmeans::Options.tol "),
    ("kmeans.hpp", "{ l2, cosine,", "{ l2, l1, cosine,", "flashkmeans::Metric::cosine "),
    ("flashkmeans.h", "FLASHKMEANS_U8 = 1", "FLASHKMEANS_U8 = 0", "FLASHKMEANS_F32 "),
    ("flashkmeans.h", "  int32_t max_iter;", "  int64_t max_iter;", "flashkmeans_options.n_init "),
    ("flashkmeans.h", "flashkmeans_gpu_count(void)", "flashkmeans_gpu_count(int)", "flashkmeans_gpu_count:"),
]
ADDITIONS = [
    ("kmeans.hpp", "cosine, dot", "cosine, dot, l1"),
    ("kmeans.hpp", "  ~Plan();", "  ~Plan();\n  struct Extra {};\n  void reset();"),
    ("flashkmeans.h", "} flashkmeans_options;", "  double extra;\n} flashkmeans_options;"),
]


def lost(library=LIBRARY, include=abi.INCLUDE):
    kept = set(abi.facts(library, include))
    return [fact for fact in RELEASED if fact not in kept]


def edited_headers(folder, edits):
    shutil.copytree(abi.INCLUDE, folder / "include")
    for header, old, new, *_ in edits:
        path = folder / "include/flashkmeans" / header
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))
    return folder / "include"


def test_the_released_abi_is_kept():
    assert lost() == []


def test_additions_pass(tmp_path):
    assert lost(include=edited_headers(tmp_path, ADDITIONS)) == []


def test_every_kind_of_break_is_found(tmp_path):
    renamed = LIBRARY.read_bytes().replace(b"libflashkmeans.so.0.1", b"libflashkmeans.so.0.2")
    (tmp_path / "library").write_bytes(renamed.replace(b"9list_gpus", b"9list_cpus"))
    found = lost(tmp_path / "library", edited_headers(tmp_path, BREAKS))
    for start in ("soname", "symbol _ZN11flashkmeans9list_gpus", *(edit[-1] for edit in BREAKS)):
        assert any(fact.startswith(start) for fact in found), start
