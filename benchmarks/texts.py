"""Real text embeddings, of the lines in the installed Python packages. It needs PyTorch and transformers."""

import sysconfig
from collections.abc import Iterator
from importlib import import_module
from itertools import islice
from pathlib import Path

import numpy as np

from .arrays import Array
from .results import Record

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def _distinct_lines() -> Iterator[str]:
    files = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    seen: set[str] = set()
    for index in np.random.default_rng(0).permutation(len(files)):
        for line in map(str.strip, files[index].read_text(errors="ignore").splitlines()):
            if 30 <= len(line) <= 200 and len(line.split()) > 2 and line not in seen:
                seen.add(line)
                yield line


def write_rows(_state: Record, kind: str, rows: int, path: Path, model_name: str) -> None:
    """Saves shuffled float16 unit vectors: one for each line for "lines", one for each token for "tokens"."""
    torch, transformers = import_module("torch"), import_module("transformers")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    model = transformers.AutoModel.from_pretrained(model_name).to(device).eval()
    lines = _distinct_lines()
    parts: list[Array] = []
    while sum(map(len, parts)) < rows:
        if not (batch := list(islice(lines, 4096))):
            raise ValueError(f"the installed packages have too little text for {rows:,} rows; give --{kind}")
        tokens = tokenizer(batch, padding=True, truncation=True, max_length=32, return_tensors="pt").to(device)
        with torch.inference_mode(), torch.autocast(device):
            states = model(**tokens).last_hidden_state.float()
        real = tokens["attention_mask"].bool()
        vectors = states[real] if kind == "tokens" else (states * real.unsqueeze(2)).sum(1)
        parts.append((vectors / vectors.norm(dim=1, keepdim=True)).half().cpu().numpy())
    values = np.concatenate(parts)
    np.save(path, values[np.random.default_rng(0).permutation(len(values))[:rows]])
