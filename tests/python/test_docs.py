import re
from pathlib import Path

import pytest

import flashkmeans

ROOT = Path(__file__).parents[2]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    ("page", "needs"), [("python.md", "flashkmeans._files"), ("quantizers.md", "faiss"), ("torch.md", "torch")]
)
def test_examples_run(page, needs, tmp_path, monkeypatch):
    pytest.importorskip(needs)
    monkeypatch.chdir(tmp_path)
    blocks = examples(page, "python")
    assert blocks
    exec("\n".join(blocks), {})


def test_the_gpu_example_runs(cuda_torch):
    (block,) = examples("python.md", "python gpu")
    exec(block, {})


def test_the_wheel_has_the_version_of_the_library():
    assert f'\nversion = "{flashkmeans.__version__}"' in (ROOT / "pyproject.toml").read_text()
