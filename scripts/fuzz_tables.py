"""The tables and settings that `python scripts/fuzz_readers.py table 10` tries, before it mutates them."""

from __future__ import annotations

import gzip
import random
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from seqexp.data.sources.table import Table

WORDS = [
    *(bytes([mark]) for mark in b',;|\t \n\r"#.-:/\0\xe9'),
    *(b"", b"0", b"-999", b"9" * 30, b"1e999", b"1e-320", b"nan", b"True", b"1,234", b"Total", b"\n\n", b"\n,,,\n"),
    *(b"id", b"t", b"sep=;\n", b"+01:00", b"PM", b"0000-00-00", b"\xef\xbb\xbf", "٣²\u2028".encode()),
]
DATES = ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%y %I %p", "%d %b %Y", "%H:%M", "%Y%m%d"]


def table_file(rng: random.Random, mutate: Callable[[bytes, random.Random, list[bytes]], bytes]) -> bytes:
    pattern, step = rng.choice([*DATES, int, float]), rng.choice([1, 1, 24, 700])
    spell = rng.choice([str, str, "{:.3f}".format, "{:e}".format, lambda value: str(value).replace(".", ",")])
    rows: list[list[Any]] = []
    for at in range(rng.choice([1, 3, 20, 20, 40, 40])):
        time = datetime(2024, 1, 11) + timedelta(hours=step * (at + rng.choice([0] * 9 + [-2, 30])))
        stamp = time.strftime(pattern) if isinstance(pattern, str) else pattern(time.timestamp() / 3600)
        rows.append([rng.choice("abc"), stamp, rng.choice([None, 0.5, -12.25, 1234.0, at]), at % 3])
    if rng.random() < 0.15:
        import pandas as pd

        frame = pd.DataFrame(rows, columns=["id", "t", "x", "y"]).astype({"y": rng.choice(["f4", "?", "category"])})
        frame["t"] = rng.choice([frame.t, pd.Timestamp(0) + pd.to_timedelta(frame.index, "h")])
        return mutate(frame.to_parquet(compression=rng.choice([None, "snappy"])), rng, WORDS)
    separator, quote = rng.choice([",", ",", ";", "\t", "  ", "|"]), rng.choice(["{}", '"{}"'])
    cells = [[name, str(stamp), "" if x is None else spell(x), str(y)] for name, stamp, x, y in rows]
    cells = (
        rng.choice([[], *[[["id", "t", "x", "y"]]] * 6, [["Report"], [], ["ID", "T", "X", "Y"], ["", "", "m"]]]) + cells
    )
    text = rng.choice(["\n", "\r\n"]).join(separator.join(map(quote.format, row)) for row in cells)
    data = (text + rng.choice(["", "\n", "\nEnd of file\n"])).encode(rng.choice(["utf-8"] * 9 + ["utf-16"]))
    return mutate(gzip.compress(data, mtime=0) if rng.random() < 0.05 else data, rng, WORDS)


def table_source(file: Path, rng: random.Random) -> Table:
    options: dict[str, tuple[float, list[Any]]] = {
        "id": (0.6, ["id", "id", 0, ["id", "y"]]),
        "time": (0.8, ["t"] * 6 + [1, ["t", "y"], "x"]),
        "target": (0.8, ["y", "y", "y", "y", "x", ["x", "y"], "id"]),
        "features": (0.1, ["x", ["y", "x"], "t"]),
        "time_format": (0.1, [*DATES, "unix", "excel", "%"]),
        "missing": (0.2, [[-999, "?"], "inf", 0]),
        "interval": (0.6, [*["none"] * 8, "1h", "1d", "1sm", 1, 0.5]),
        "aggregate": (0.1, ["mean", "sum", "max"]),
        "closed": (0.05, ["sun", ["sat", "18:00-09:00"]]),
        "max_gap": (0.1, ["1d", 5]),
        "split": (0.2, ["time", "sequence"]),
        "separator": (0.05, [",", "tab", " "]),
        "decimal": (0.05, [".", ","]),
        "header": (0.05, [0, 1, 3]),
        "test": (0.2, [str(file)]),
    }
    chosen = {key: rng.choice(values) for key, (chance, values) in options.items() if rng.random() < chance}
    return Table(train=str(file), **chosen)
