import numpy as np
from test_harness import benchmark

from benchmarks import quantizer_tables, tables


def test_the_study_shows_the_limit_and_what_it_costs(tmp_path):
    np.save(path := tmp_path / "rows.npy", np.random.default_rng(0).lognormal(size=(2000, 4)))
    done, records = benchmark(tmp_path, "size-limits", "--file", path, "-k", "10", "--json-only")
    assert done.returncode == 0, done.stdout + done.stderr
    record = records["size-limits", "rows.npy"]
    plain, limited = record["methods"]["Lloyd"], record["methods"]["mini-batch"]
    assert plain["largest"] > 400 and limited["largest"] == 210
    assert plain["loss"] < limited["loss"]
    assert "-1.05 | +" in done.stdout

    record["methods"]["EmeansBalanced"] = plain | {"seconds": 3 * limited["seconds"]}
    record["counts_right"] = False
    assert tables.we_failed(record)
    assert "| 3.00x | **no** |" in quantizer_tables.size_limits([record])
