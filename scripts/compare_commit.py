"""Hold the working tree against a commit, on this machine and with this interpreter.

    python scripts/compare_commit.py
    python scripts/compare_commit.py HEAD~3 --only text grid --keep ../older
    python scripts/compare_commit.py --step-time

Both trees train the cases of compare_commit_side.py on two threads, and must find the same weights, metrics and curves,
bit for bit. The working tree then evaluates, predicts with, streams, serves, exports and resumes the commit's runs, and
types its sweeps again. Only an exported graph's outputs may round otherwise. What the working tree alone has, such as a
further metric, is listed. Any other difference gives exit status 1.
"""

from __future__ import annotations

import argparse
import ast
import fcntl
import hashlib
import io
import json
import os
import platform
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tarfile
import tempfile
import textwrap
import tokenize
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import compare_commit_side as side
import numpy as np

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "204b55a"
CASES = [*side.RUNS, *side.SWEEPS]
GRAPH_OUTPUTS = {(kind, name) for kind in ("onnx", "saved_model") for name in ("outputs", "next_state")}


def git(*arguments: str) -> bytes:
    done = subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(f"git {' '.join(arguments)} failed. Name a commit that this clone has.")
    return done.stdout


def home_of(commit: str, keep: Path) -> Path:
    """The folder for a commit's tree, data and runs. Other cases, libraries or machines get another."""
    libraries = [version(name) for name in ("numpy", "tensorflow", "mlflow", "pandas")]
    setting = repr([Path(side.__file__).read_text(), libraries, sys.version, platform.node()])
    home = keep.resolve() / f"{commit[:12]}-{hashlib.sha256(setting.encode()).hexdigest()[:8]}"
    home.mkdir(parents=True, exist_ok=True)
    with locked(home):
        if not (home / "store").exists():
            with tarfile.open(fileobj=io.BytesIO(git("archive", commit))) as archive:
                archive.extractall(home / "tree", filter="data")
            side.write_data(home / "data")
            (home / "store").mkdir()
    return home


@contextmanager
def locked(home: Path) -> Iterator[None]:
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def process(tree: Path, job: str, folder: Path, data: Path) -> Iterator[Callable[[str], Any]]:
    """Start one side in `folder`. Gives the function that has it do `job` for a name, and returns what it found."""
    folder.mkdir(exist_ok=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")} | {
        "PYTHONPATH": str(tree),
        "XDG_STATE_HOME": str(folder / "state"),
        "TF_NUM_INTRAOP_THREADS": "2",
        "OMP_NUM_THREADS": "2",
        "OPENBLAS_NUM_THREADS": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    command, log, pipe = [sys.executable, side.__file__, job, str(data)], folder / "log.txt", subprocess.PIPE
    with (
        log.open("w") as errors,
        subprocess.Popen(command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, stderr=errors) as child,
    ):

        def ask(name: str) -> Any:
            assert child.stdin and child.stdout
            child.stdin.write(f"{name}\n".encode())
            child.stdin.flush()
            if not (answer := child.stdout.readline()):
                sys.exit(f"{log.read_text()[-4000:]}\nThe tree {tree} could not run {name}.")
            return json.loads(answer)

        yield ask


def copy_store(source: Path, target: Path) -> None:
    """Copy runs, so that resuming them leaves the kept ones as they are. MLflow has no call that moves artifacts."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("outputs"))
    with closing(sqlite3.connect(target / "mlflow.db")) as database, database:
        for table, column in (("runs", "artifact_uri"), ("experiments", "artifact_location")):
            database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (str(source), str(target)))
        if any(not uri.startswith(str(target)) for (uri,) in database.execute("SELECT artifact_uri FROM runs")):
            sys.exit(f"The runs in {source} were made in another place. Delete {source.parent}.")


def difference(old: Any, new: Any, rounding: bool = False) -> str | None:
    """How two findings differ, if they do. JSON spells every float exactly, with the sign of a zero."""
    texts = json.dumps(old, sort_keys=True), json.dumps(new, sort_keys=True)
    if texts[0] == texts[1]:
        return None
    try:
        before, after = np.array([old, new], float)
    except (TypeError, ValueError):
        start = max(next((at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), 0) - 30, 0)
        return f"was {texts[0][start : start + 100]}, is {texts[1][start : start + 100]}"
    if rounding and np.allclose(before, after, rtol=1e-5, atol=1e-6):
        return None
    if not before.ndim:
        return f"was {old}, is {new}"
    return f"{np.sum(before != after)} of {before.size} numbers, by up to {np.abs(before - after).max():.2g}"


def differences(check: str, old: side.Findings, new: side.Findings) -> list[str]:
    """A line for each finding of the commit's that the working tree does not repeat."""
    if "failure" in new:
        return [new["failure"].rstrip()]
    found = {
        name: difference(value, new[name], (check, name) in GRAPH_OUTPUTS) if name in new else "is missing"
        for name, value in old.items()
        if name != "model.json/seqexp"  # the version that wrote the export
    }
    return [f"{name}: {how}" for name, how in found.items() if how]


def compare_results(home: Path, scratch: Path, names: list[str]) -> bool:
    """Print how each case compares. Returns whether all are the same."""
    with locked(home):
        if missing := [name for name in names if not (home / f"{name}.json").exists()]:
            with process(home / "tree", "older", home / "store", home / "data") as ask:
                for name in missing:
                    print(f"The commit runs {name}.", flush=True)
                    (home / f"{name}.json").write_text(json.dumps(ask(name)))
        copy_store(home / "store", scratch / "store")
    failed, gained = [], set()
    with process(ROOT, "newer", scratch / "store", home / "data") as ask:
        for name in names:
            old, new = json.loads((home / f"{name}.json").read_text()), ask(name)
            faults = {check: differences(check, old[check], new[check]) for check in old}
            print(f"{name}: the same in {', '.join(check for check in old if not faults[check]) or 'nothing'}")
            for check in old:
                gained |= new[check].keys() - old[check].keys() - {"failure"}
                if lines := faults[check]:
                    failed.append(f"{name}/{check}")
                    shown = lines if len(lines) <= 12 else [*lines[:12], f"and {len(lines) - 12} more"]
                    print(f"  {check} DIFFERS\n" + textwrap.indent("\n".join(shown), "    "))
            sys.stdout.flush()
    if gained:
        print(f"Only in the working tree: {', '.join(sorted(gained))}")
    print(f"Different: {', '.join(failed)}" if failed else "No differences.")
    return not failed


def compare_speed(home: Path, scratch: Path, turns: int) -> None:
    """Print the ratio of the trees' training speeds. Each goes first in every other turn."""
    with (
        process(home / "tree", "speed", scratch / "old", home / "data") as old,
        process(ROOT, "speed", scratch / "new", home / "data") as new,
    ):
        for shape in side.SHAPES:
            ratios = []
            for turn in range(turns):
                speeds = {ask: ask(shape) for ask in ((new, old) if turn % 2 else (old, new))}
                ratios.append(speeds[new] / speeds[old])
            print(
                f"{shape}: the working tree trains at {statistics.median(ratios):.2f} times the commit's speed "
                f"(the median of {turns} turns, from {min(ratios):.2f} to {max(ratios):.2f})",
                flush=True,
            )


def code_lines(source: str) -> int:
    """The lines that hold code: not blank ones, comments or docstrings, those of attributes among them."""
    lines: set[int] = set()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.string.strip() and token.type != tokenize.COMMENT:
            lines.update(range(token.start[0], token.end[0] + 1))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str):
            lines.difference_update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return len(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit", nargs="?", default=RELEASE, help="by default the release, %(default)s")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the commit's results here, for later calls")
    parser.add_argument("--step-time", action="store_true", help="compare the speed of training, and not its results")
    parser.add_argument("--turns", type=int, choices=range(1, 100), default=5, metavar="N", help="of --step-time")
    parser.add_argument("--lines", action="store_true", help="only count the lines of code")
    options = parser.parse_args()
    commit = git("rev-parse", "--verify", f"{options.commit}^{{commit}}").decode().strip()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        home = home_of(commit, options.keep or scratch)
        old, new = (
            sum(code_lines(path.read_text("utf-8")) for path in (tree / "seqexp").rglob("*.py"))
            for tree in (home / "tree", ROOT)
        )
        print(f"Lines of code in seqexp/: {old:,} in {commit[:7]}, {new:,} in the working tree ({new - old:+,}).")
        if options.step_time:
            compare_speed(home, scratch, options.turns)
        elif not options.lines and not compare_results(home, scratch, list(dict.fromkeys(options.only))):
            sys.exit(1)


if __name__ == "__main__":
    main()
