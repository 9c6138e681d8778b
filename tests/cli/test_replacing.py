"""A run spoils neither its own output, nor the permissions of the one that it replaces, nor the next run's input."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest
from harness import CHECKPOINT, FIT, faults, finish, load, run, start_iterating

WRITERS = [
    (*FIT, "-k", 3),
    ("quantize", "in.h5", "-m", 2, "-k", 4, "-o", "out.h5"),
    ("generate", "-o", "out.h5", "--rows", 99, "--dims", 2, "-k", 2),
]
ACCESS_LIST = "system.posix_acl_access"


def mode(path):
    return os.stat(path).st_mode & 0o777


def arrays():
    content = load()
    return {name: content[name].tolist() for name in ("centroids", "labels", "codes", "data") if name in content}


@pytest.mark.parametrize("words", WRITERS, ids=lambda words: words[0])
def test_closed_standard_streams_do_not_reach_the_output(rows, words):
    run(*words)
    expected = arrays()
    for closed in (">&-", "2>&-", "<&- >&- 2>&-"):
        os.remove("out.h5")
        run(*words, launcher=("sh", "-c", f'exec "$0" "$@" {closed}'))
        assert arrays() == expected


@pytest.mark.parametrize("words", WRITERS, ids=lambda words: words[0])
def test_our_lock_does_not_block_our_writes_on_smb(rows, words):
    run(*words, env={**faults(slow_ms=0), "MANDATORY_LOCKS": 1})
    assert arrays()


@pytest.mark.parametrize("kept", [0o600, 0o664, 0o440])
def test_every_replaced_file_keeps_its_mode_and_owner(rows, kept):
    def write_all():
        run(*FIT, "-k", 3, "--export-labels", "labels.npy", "--force", umask=0o022)
        run("report", "out.h5", "-o", "page.html", "--force", umask=0o022)

    write_all()
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    paths = [Path("out.h5"), Path("labels.npy"), Path("page.html")]
    for path in paths:
        assert mode(path) == 0o644
        os.chown(path, *owner)
        path.chmod(kept)
    write_all()
    assert {(mode(path), path.stat().st_uid, path.stat().st_gid) for path in paths} == {(kept, *owner)}


def test_a_replaced_result_keeps_its_access_list(rows):
    run(*FIT, "-k", 3)
    # The owner, user 1234, the group, the mask and everyone. The mode shows the mask as the group's rights.
    entries = [(0x01, 6, -1), (0x02, 4, 1234), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    access_list = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr("out.h5", ACCESS_LIST, access_list)
    except OSError:
        pytest.skip("this file system has no access lists")
    run(*FIT, "-k", 3)
    assert os.getxattr("out.h5", ACCESS_LIST) == access_list


def test_a_private_result_is_private_while_it_is_replaced(unbroken):
    run(*FIT, "-k", 2, "--max-iter", 1)
    os.chmod("out.h5", 0o600)
    process = start_iterating(umask=0o022)
    assert (mode(".out.h5.partial"), mode(CHECKPOINT)) == (0o600, 0o600)
    process.terminate()
    finish(process, None)


@pytest.mark.parametrize(
    ("shard", "export", "outcome"),
    [
        ("npy", "shards/c.npy", "refused"),
        ("npy", "link/../shards/c.NPY", "refused"),
        ("csv", "shards/c.csv", "refused"),
        ("csv", "link/c.npy", "refused"),
        ("npy", "shards/c.fvecs", "warned"),
        ("npy", "shards/c.csv", "left out"),
        ("npy", "shards/.c.npy", "left out"),
        ("npy", "shards/below/c.npy", "left out"),
        ("npy", "shards.npy", "left out"),
    ],
)
def test_an_export_does_not_become_a_shard(rows, shard, export, outcome):
    Path("shards/below").mkdir(parents=True)
    Path("link").symlink_to("shards")
    np.save("shards/0.npy", rows) if shard == "npy" else np.savetxt("shards/0.csv", rows, delimiter=",")
    fit = ("fit", "shards", "-k", 3, "-o", "shards/out.h5", "-q")
    run(*fit)
    for words in ((*fit, "--export-centroids", export), ("export", "shards/out.h5", "--centroids", export)):
        Path(export).unlink(missing_ok=True)
        message = run(*words, status=2 if outcome == "refused" else 0).stderr
        assert ("input folder" in message) == (outcome != "left out")
    if outcome == "warned":
        assert "several kinds" in run(*fit, status=1).stderr
    else:
        run(*fit)
        assert len(load("shards/out.h5")["labels"]) == 2000


def test_an_export_among_listed_shards_earns_a_warning(rows):
    np.save("0.npy", rows)
    np.save("1.npy", rows)
    words = ("-k", 3, "-o", "out.h5", "-qf", "--export-centroids", "c.npy")
    assert run("fit", "0.npy", *words).stderr == ""
    assert "*.npy" in run("fit", "0.npy", "1.npy", *words).stderr
