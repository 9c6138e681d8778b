"""Runs the flashkmeans program."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .results import Record
from .worker import NotMeasuredError


def _peak_resident_bytes(pid: int) -> int:
    """Read while the process lives, because the figure that wait() gives includes the parent's."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return 0


@dataclass(frozen=True)
class Program:
    path: Path
    scratch: Path
    """Where its inputs and results go."""

    def _require(self) -> None:
        if not self.path.is_file():
            raise NotMeasuredError("missing", f"there is no program {self.path.name}; build it, or give --program")

    def version(self) -> str:
        self._require()
        return subprocess.check_output([self.path, "--version"], text=True).split()[1]

    def fit(
        self,
        data: Path,
        start: Path,
        result: Path,
        iterations: int,
        flags: Sequence[str],
        launcher: Sequence[str] = (),
        meanwhile: Callable[[], None] | None = None,
    ) -> Record:
        method = ["--init", str(start), "--max-iter", str(iterations), "--tol", "0", "--empty", "keep"]
        return self.run(["fit", str(data), "-o", str(result), *method, *flags], launcher, meanwhile)

    def run(
        self, words: Sequence[str], launcher: Sequence[str] = (), meanwhile: Callable[[], None] | None = None
    ) -> Record:
        """The program's summary, with the command's time and peak host memory."""
        self._require()
        command = [*launcher, str(self.path), *words, "--json", "--quiet"]
        began, peak = time.perf_counter(), 0
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors) as process:
                while process.poll() is None:
                    peak = max(peak, _peak_resident_bytes(process.pid))
                    if meanwhile:
                        meanwhile()
                    time.sleep(0.02 if meanwhile else 0.002)
            seconds = time.perf_counter() - began
            output.seek(0)
            errors.seek(0)
            if process.returncode != 0:
                message = " ".join(errors.read().split())[:300]
                raise NotMeasuredError("failed", f"exit status {process.returncode}: {message}")
            summary: Record = json.load(output)
        return summary | {"command_seconds": seconds, "peak_host_bytes": peak}
