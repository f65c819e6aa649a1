"""Feed a reader generated and mutated files. Each must give a result or a UserError: no traceback, warning or hang.

    python scripts/fuzz_readers.py npy 10
    python scripts/fuzz_readers.py ts 10 --seed 1
    python scripts/fuzz_readers.py table 10

A case is a function of the seed and its number. Files that fail are kept, and the exit status is then 1.
To add a reader, add to READERS a function that makes one file's bytes, and its source.
"""

from __future__ import annotations

import argparse
import io
import pickle
import pickletools
import random
import signal
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from fuzz_tables import table_file, table_source

from seqexp.data.batching.options import Packed
from seqexp.data.carry import Stateful
from seqexp.data.source import Source
from seqexp.data.sources.npy import Npy
from seqexp.data.sources.ts import Ts
from seqexp.errors import UserError
from seqexp.tasks import Classification, Regression
from seqexp.tasks.auto import Auto
from seqexp.tasks.task import TaskOption
from seqexp.training.feed import TrainingFeed

HANG_SECONDS = 10
MOST_WINDOWS = 2_000
"""A few rows with a stray time lie on a grid of millions of steps. That is read, with a warning, and is no hang."""
NUMBERS = [b"0", b"-1", b"1", b"255", b"65536", b"4294967296", b"9" * 30, b"1e999", b"nan", b"True"]
NPY_WORDS = [*NUMBERS, b"|O", b"O8", b"<f8", b">f2", b"U1", b"V8", b"M8", b"\xff" * 4, b"\xff\xff\xff\x7f", b"(", b","]
TS_WORDS = [*NUMBERS, *(bytes([mark]) for mark in b":,?()\n\r\t #@\0\xe9"), b"@data\n", b"true", b"\xff\xfe"]


def mutate(data: bytes, rng: random.Random, words: list[bytes]) -> bytes:
    changed = bytearray(data)
    for _ in range(rng.choice([0, 0, 1, 1, 1, 1, 2, 3, 8])):
        at, span, word = rng.randrange(len(changed) + 1), rng.choice([1, 1, 2, 8, 60]), rng.choice(words)
        match rng.randrange(7):
            case 0 | 1:
                changed[at : at + 1] = rng.randbytes(1)
            case 2:
                changed[at : at + len(word)] = word
            case 3:
                changed[at:at] = word
            case 4:
                del changed[at : at + span]
            case 5:
                changed[at:at] = changed[rng.randrange(at + 1) :][:span] * rng.choice([1, 2, 50])
            case 6:
                del changed[at + 1 :]
    return bytes(changed)


def arrays(rng: random.Random, depth: int = 0) -> Any:
    """Mostly a layout that the reader takes, and sometimes anything that NumPy can save."""
    dtype = rng.choice(["f8", "f4"] * 4 + [">f4", "f2", "g", "i8", "u1", "?", "U2", "S2", "c8", "O"])

    def numbers(*shape: int) -> np.ndarray:
        values = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 3
        return values.astype(dtype, order="C" if rng.random() < 0.5 else "F")

    tail = rng.choice([(), (2,), (2,), (3, 2)])
    match rng.randrange(8) if depth < 3 else 0:
        case 0:
            return numbers(*(rng.choice([0, 1, 2, 4, 4, 4]) for _ in range(rng.randrange(5))))
        case 1:
            return rng.choice([None, 1.5, np.float32(2), 10**400, "a", b"b", [], [1, None], {"a": numbers(4)}, {1}])
        case 2:
            elements = [arrays(rng, depth + 1) for _ in range(4)]
        case 3:
            elements = [numbers(length, *tail).tolist() for length in (3, 1, 5, 2)]
        case _:
            elements = [numbers(length, *tail) for length in (3, 1, 5, rng.choice([0, 2, 2]))]
    return np.fromiter(elements, object, len(elements))


def npy_file(rng: random.Random) -> bytes:
    content, saved = arrays(rng), io.BytesIO()
    np.save(saved, content)
    data = saved.getvalue()
    if b"'|O'" in data[:64]:
        body = pickle.dumps(content, rng.choice([2, 3, 4, 5]))
        if rng.random() < 0.3:  # whole instructions, moved about, get past the parser
            starts = [position or 0 for _, _, position in pickletools.genops(body)]
            steps = [body[a:b] for a, b in zip(starts, [*starts[1:], len(body)], strict=True)]
            for _ in range(rng.randint(1, 3)):
                at = rng.randrange(len(steps))
                steps[at : at + rng.randrange(2)] = [rng.choice(steps)] * rng.choice([0, 1, 1, 1, 40])
            body = b"".join(steps)
        data = data[: data.index(b"\n", 10) + 1] + body
    if rng.random() < 0.8:
        return mutate(data, rng, NPY_WORDS)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as opened:
        for index in range(rng.randint(1, 3)):
            method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
            opened.writestr(zipfile.ZipInfo(f"arr_{index}.npy"), mutate(data, rng, NPY_WORDS), method)
    return mutate(archive.getvalue(), rng, NPY_WORDS)


def npy_source(file: Path, rng: random.Random) -> Source:
    """The file holds the sequences, or the labels of sound ones."""
    if rng.random() < 0.7:
        return Npy(train=str(file))
    tail, sound = rng.choice([(2,), (3, 2)]), file.with_name("sound.npy")
    np.save(sound, np.fromiter((np.ones((length, *tail)) for length in (3, 1, 5, 2)), object, 4))
    return Npy(train=str(sound), labels=str(file))


def ts_file(rng: random.Random) -> bytes:
    stamp = rng.choice(["{1}", "{1}", "({0},{1})", "(2024-01-0{0} 10:00:00,{1})"])
    label, width = rng.choice(["@classLabel true 1 2", "@targetLabel true", "@classLabel false"]), rng.randint(1, 3)
    lines = ["# made up", f"@timeStamps {stamp != '{1}'}", rng.choice([f"@dimensions {width}", ""]), label, "@data"]
    for index in range(rng.randint(1, 6)):
        steps = range(1, rng.randint(2, 8))
        fields = [",".join(stamp.format(t, rng.choice(["?", 1, -2.5, 3e4])) for t in steps) for _ in range(width)]
        lines.append(":".join(fields + [str(index % 2 + 1)] * ("true" in label)))
    text = rng.choice(["\n", "\r\n"]).join(lines)
    return mutate(text.encode(rng.choice(["utf-8"] * 6 + ["utf-8-sig", "utf-16"])), rng, TS_WORDS)


class Reader(NamedTuple):
    make: Callable[[random.Random], bytes]
    source: Callable[[Path, random.Random], Source]
    tasks: tuple[TaskOption, ...] = (Auto(),)


READERS = {
    "npy": Reader(npy_file, npy_source),
    "ts": Reader(ts_file, lambda file, _: Ts(train=str(file))),
    "table": Reader(
        lambda rng: table_file(rng, mutate), table_source, (Auto(), Auto(), Regression(), Classification())
    ),
}


class Hang(BaseException):
    pass


def _hang(*_: Any) -> None:
    raise Hang


def outcomes(name: str, seed: int, cases: Iterable[int], folder: Path) -> Iterator[str]:
    """For each case "read", "refused", or the traceback. What is read must also give windows."""
    reader, file = READERS[name], folder / f"case.{name}"
    signal.signal(signal.SIGVTALRM, _hang)  # CPU time, which a busy machine does not stretch
    for case in cases:
        rng = random.Random(f"{seed}/{case}")
        file.unlink(missing_ok=True)  # the last case's file may still be mapped
        file.write_bytes(reader.make(rng))
        signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
        try:
            with warnings.catch_warnings(action="error"):
                source, task = reader.source(file, rng), rng.choice(reader.tasks)
                dataset = replace(source, target_role=task.target_role).read(task.name)
                feed = TrainingFeed(dataset, task.fitted(dataset), Packed(size=2, window=8), Stateful(), seed=0)
                assert all(np.isfinite(batch.window.inputs).all() for batch in islice(feed.epoch(0), MOST_WINDOWS))
            outcome = "read"
        except UserError:
            outcome = "refused"
        except (Exception, Hang):
            outcome = f"{file.rename(folder / f'failed_{case}.{name}')}\n{traceback.format_exc()}"
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        yield outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("minutes", type=float)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    cases = takewhile(lambda _: time.monotonic() < deadline, count())
    tally = Counter(read=0, refused=0, failed=0)
    for outcome in outcomes(arguments.reader, arguments.seed, cases, Path(tempfile.mkdtemp(prefix="fuzz_"))):
        if outcome not in tally:
            print(outcome, flush=True)
        tally[outcome if outcome in tally else "failed"] += 1
    print(f"{arguments.reader}: {dict(tally)} in {time.process_time():.0f} s of CPU")
    sys.exit(bool(tally["failed"]))


if __name__ == "__main__":
    main()
