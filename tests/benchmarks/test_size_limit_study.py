import numpy as np

from benchmarks import size_limits


def test_the_study_shows_the_limit_and_what_it_costs(tmp_path, capsys):
    np.save(path := tmp_path / "rows.npy", np.random.default_rng(0).lognormal(size=(2000, 4)))
    size_limits.main([str(path), "-k", "10", "--device", "cpu", "--repeats", "0"])
    plain, *limited = (line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:])
    assert float(plain[1].split("-")[1]) > 2
    assert [line[1].split("-")[1] for line in limited] == ["1.05", "1.05"]
    assert all(float(line[2].rstrip("%")) > 0 for line in limited)
