import numpy as np

from benchmarks import quantizers


def test_the_quantizer_study_prints_a_line_for_each_case(tmp_path, capsys):
    np.save(path := tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(600, 16)))
    sizes = ["--train", "500", "--held-out", "100", "--encode", "800", "--repeats", "1"]
    quantizers.main([str(path), "--parts", "ours", "--device", "cpu", *sizes])
    lines = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[3:]]
    assert len(lines) == 4
    assert all(0 < float(line[1]) < 16 for line in lines), "the mean alone would leave an error of 16"
