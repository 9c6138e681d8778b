"""Compares flashkmeans with whichever peers are installed. docs/benchmarks.md explains the method and the studies."""

import argparse
import importlib.util
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from . import photos, report, search, shapes, streaming, tables, texts, worker
from .arrays import arrays_on
from .compare import Comparison, compile_ahead
from .contenders import CONTENDERS, CPU_PEERS, GPU_PEERS, OURS
from .data import shape_of_file
from .program import Program
from .results import Results, describe, log, this_machine
from .settings import Settings
from .shapes import Shape
from .studies import STUDIES, Job
from .worker import NotMeasuredError, Worker

ROOT = Path(__file__).resolve().parent.parent
MEASUREMENTS = ["compare", *STUDIES, "search", "streaming", "mpi"]
MOST_MADE_ROWS, REPEATED_ROWS = 32 * shapes.M, 8 * shapes.M
EXAMPLES = """examples:
  scripts/benchmark                                   the standard suite against every peer
  scripts/benchmark --file vectors.h5 -k 4096         your own rows
  scripts/benchmark --shapes ivf,2Mx96:1000:float16 --peers flashlib,cuml
  scripts/benchmark loss                              time to a held-out loss, beside e-means
  scripts/benchmark search                            exact labels with and without the search, and the nearest few
  scripts/benchmark streaming --cases billion-file    a 32 GB file
  scripts/benchmark publish                           docs and README from benchmarks/results"""


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "scripts/benchmark", description=__doc__, epilog=EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("studies", nargs="*", metavar="STUDY", help=f"{', '.join(MEASUREMENTS)}; or compile, publish. Default: compare")
    add("--shapes", help=f"names, groups ({', '.join(shapes.GROUPS)}) or [Bx]NxD:K[:TYPE[:ITERATIONS]], with commas")
    add("--file", metavar="FILE[:DATASET]", help="your rows: HDF5, .npy, .fvecs, .bvecs, .fbin, .u8bin and the like")
    add("-k", type=positive, help="clusters for --file")
    add("--iterations", type=positive, help="instead of each shape's own")
    add("--sift", metavar="FILE", help="SIFT rows; default: made from scikit-image's photographs")
    add("--patch", metavar="FILE", help="image patches; default: likewise")
    add("--tokens", metavar="FILE", help="embeddings of tokens; default: made by --model from installed packages")
    add("--lines", metavar="FILE", help="embeddings of lines; default: likewise")
    add("--model", default=texts.MODEL, help=f"a name on huggingface.co or a folder; default {texts.MODEL}")
    add("--peers", help=f"of {', '.join(list(CONTENDERS)[1:])}; or none. Default: all for the device")
    add("--cases", help=f"for streaming, of {', '.join(case.name for case in streaming.CASES)}")
    add("--shrink", type=positive, default=1, metavar="N", help="divide the sizes of search, streaming and mpi by N")
    add("--device", choices=["cuda", "cpu", "torch-cpu"], help="default: cuda if there is a GPU")
    add("--import", dest="imports", type=Path, action="append", default=[], metavar="FILE", help="outside timings")
    add("-o", "--output", type=Path, default=Path("build-benchmark/results.json"), help="added to if it exists")
    add("--json-only", action="store_true", help="write no Markdown and no plots")
    add("--program", type=Path, default=shutil.which("flashkmeans", path=f"{ROOT}/build:{os.getenv('PATH')}"))
    add("--scratch", type=Path, help="for large temporary files; default: /dev/shm")
    add("--repeats", type=positive, default=Settings.repeats, help="timed runs after the warm-up")
    add("--compile-jobs", type=int, default=0, metavar="N", help="first compile the peers' kernels in N processes")
    for flag, default, purpose in (
        ("--limit", Settings.limit_seconds, "end a process whose call or job takes longer"),
        ("--slow", Settings.slow_seconds, "shorten the runs of a slow peer that needs longer on a shape"),
        ("--check", Settings.check_seconds, "check only the last iteration where a float64 run takes longer"),
        ("--deadline", math.inf, "start nothing new after this long"),
    ):
        add(flag, type=float, default=default, metavar="SECONDS", help=f"{purpose}; default {default:g}")
    return parser


def find_gpu() -> str | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.splitlines()[0].strip() if answer.returncode == 0 and answer.stdout else None


def choose(text: str | None, known: Iterable[str], default: list[str]) -> list[str]:
    names = default if text is None else [] if text == "none" else text.split(",")
    known = list(known)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"there is no '{unknown[0]}'; choose from {', '.join(known)}")
    return names


class Run:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        gpu = find_gpu()
        device = options.device or ("cuda" if gpu else "cpu")
        if device != "cpu" and importlib.util.find_spec("torch") is None:
            raise ValueError("the GPU benchmarks need PyTorch; install it, or give --device cpu")
        worker.preload(["benchmarks.streaming", "benchmarks.search", *([] if device == "cpu" else ["torch"])])
        self.options = options
        self.settings = Settings(
            device,
            Program(Path(options.program or "flashkmeans").resolve(), scratch),
            options.repeats,
            options.limit,
            options.slow,
            options.check,
            time.monotonic() + options.deadline,
        )
        self.results = Results(options.output, this_machine(gpu if device == "cuda" else None))
        peers = choose(options.peers, CONTENDERS, GPU_PEERS if device == "cuda" else CPU_PEERS)
        self.contenders = list(dict.fromkeys([OURS, *peers]))
        self.cases = choose(options.cases, (c.name for c in streaming.CASES), [c.name for c in streaming.CASES])
        self.real_rows: dict[str, str | None] = {
            kind: getattr(options, kind) for kind in ("sift", "patch", "tokens", "lines")
        }

    def shapes(self, default: str, own: Iterable[Shape] = ()) -> list[Shape]:
        options = self.options
        chosen = shapes.select(options.shapes or default, own) if options.shapes or not options.file else []
        if options.file:
            if not options.k:
                raise ValueError("--file needs -k")
            chosen.append(shape_of_file(options.file, options.k, 10))
        if options.iterations:
            chosen = [replace(shape, iterations=options.iterations, target=None) for shape in chosen]
        return chosen

    def with_rows(self, shape: Shape) -> Shape:
        """Points a shape of real rows at its file, which is made if none was given."""
        kind = shape.source
        if kind not in self.real_rows:
            return shape
        if given := self.real_rows[kind]:
            return replace(shape, source=given)
        rows = shape.rows if shape.rows <= MOST_MADE_ROWS else REPEATED_ROWS
        path = self.settings.program.scratch / f"{kind}-{rows}.npy"
        if not path.exists():
            self.settings.require_time()
            try:
                if kind in ("sift", "patch"):
                    photos.write_rows(kind, rows, path)
                else:
                    # In a worker, because this process must not start CUDA before it forks.
                    maker = Worker(10 * self.settings.limit_seconds)
                    try:
                        maker.call(texts.write_rows, kind, rows, path, self.options.model)
                    finally:
                        maker.stop()
            except ImportError as error:
                raise NotMeasuredError("not run", f"give --{kind}, or install OpenCV and scikit-image") from error
        return replace(shape, source=str(path))

    def compare(self, only_compile: bool) -> None:
        chosen = self.shapes("suite" if self.settings.device == "cuda" else "cpu")
        jobs = self.options.compile_jobs or (8 if only_compile else 0)
        compile_ahead(self.contenders, chosen, self.settings, jobs)
        if only_compile:
            return
        comparison = Comparison(self.contenders, self.settings, arrays_on(self.settings.device))
        try:
            for shape in chosen:
                began = time.perf_counter()
                try:
                    record = comparison.measure(self.with_rows(shape))
                except NotMeasuredError as error:
                    record = error.record()
                on_gpu = self.settings.device == "cuda"
                self.results.add(shapes.group_of(shape) if on_gpu else "cpu", shape.name, record)
                log(f"{shape.name} ({time.perf_counter() - began:.1f} s): {tables.one_line(record)}")
        finally:
            comparison.close()

    def run_jobs(self, study: str, jobs: Iterable[Job]) -> None:
        runner = Worker(self.settings.limit_seconds)
        try:
            for job in jobs:
                began = time.perf_counter()
                try:
                    self.settings.require_time()
                    subject = self.with_rows(job.subject) if isinstance(job.subject, Shape) else job.subject
                    record = runner.call(job.function, self.settings, subject)
                except NotMeasuredError as error:
                    record = error.record()
                self.results.add(study, job.subject.name, record)
                log(f"{study} {job.subject.name} ({time.perf_counter() - began:.1f} s) {record.get('reason', '')}")
                if job.ends_worker:
                    runner.stop()
        finally:
            runner.stop()

    def study(self, name: str) -> None:
        if name in STUDIES:
            study = STUDIES[name]
            chosen = self.shapes(study.shapes)
            self.run_jobs(name, [Job(study.function, shape, study.new_worker_for_each) for shape in chosen])
        elif name == "search":
            chosen = self.shapes(",".join(case.name for case in search.CASES), search.CASES)
            for part, (function, own) in search.PARTS.items():
                others = {case.name for case in search.CASES if case not in own}
                sized = [search.shrunk(shape, self.options.shrink) for shape in chosen if shape.name not in others]
                self.run_jobs(part, [Job(function, shape) for shape in sized])
        elif name == "streaming":
            cases = {case.name: case.shrunk(self.options.shrink) for case in streaming.CASES}
            # A new worker hands back the memory that the peers pinned.
            self.run_jobs(name, [Job(streaming.stream, cases[c], ends_worker=cases[c].peers) for c in self.cases])
        elif name == "mpi":
            self.run_jobs(name, [Job(streaming.two_ranks, streaming.MPI_CASE.shrunk(self.options.shrink))])
        else:
            self.compare(only_compile=name == "compile")


def measure(options: argparse.Namespace, studies: list[str]) -> int:
    scratch = options.scratch or ("/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
    with tempfile.TemporaryDirectory(prefix="flashkmeans-benchmark-", dir=scratch) as folder:
        run = Run(options, Path(folder).resolve())
        for path in options.imports:
            run.results.import_outside(path)
        for name in studies:
            run.study(name)
    if run.results.added and not options.json_only:
        report.write_page(run.results.records, options.output.with_suffix(".md"))
    print(report.summary(run.results.added))
    return int(any(tables.we_failed(record) for record in run.results.added))


def main() -> int:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that the scratch files are removed.
    parser = make_parser()
    options = parser.parse_intermixed_args()
    try:
        default = [] if options.imports else ["compare"]
        studies = choose(",".join(options.studies) or None, [*MEASUREMENTS, "compile", "publish"], default)
        if "publish" not in studies:
            return measure(options, studies)
        if len(studies) > 1:
            raise ValueError("publish runs alone")
        report.publish(ROOT)
    except ValueError as error:
        parser.error(str(error))
    except OSError as error:
        log(describe(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
