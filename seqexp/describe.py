"""Show what a source reads: sequences, lengths, features, what was skipped, and each batching's padding.

    python -m seqexp.describe +exp=regimes
    python -m seqexp.describe data=npy data.train=series.npy data.labels=labels.npy
    python -m seqexp.describe data=table data.train=logs.csv data.id=machine data.time=ts
    python -m seqexp.describe data=generator data.train=simulation.py:sequences

It takes the keys of train, and starts no run. All that it finds is also written to result.json.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seqexp.cli import Invocation, run_command
from seqexp.errors import UserError
from seqexp.messages import log
from seqexp.terminal import number

MAX_ROWS = 40


def describe(invocation: Invocation) -> None:
    from seqexp.config import Config
    from seqexp.data.summary import summarise

    config = Config(invocation.values, invocation.choices).check()
    dataset, encoding = config.source.survey(config.task.name), None
    try:
        encoding = config.task.fit(dataset)
    except UserError as error:
        if config.task.name != "auto":
            raise
        dataset.warnings.append(f"Training would be refused: {error}")  # the data is still worth a look
    summary = summarise(dataset, encoding, config.batching)
    invocation.write_result(summary)
    shape = f"{config.batching.size} lanes, window {config.batching.window}"
    for line in _lines(summary, "tokens" if dataset.vocabulary else "steps", shape):
        log.info(line)
    for warning in summary["warnings"]:
        log.warning(_printable(warning))
    log.info(f"\nThis is also in {invocation.output}/result.json.")


def _lines(summary: dict[str, Any], unit: str, shape: str) -> Iterator[str]:
    yield f"task: {summary['task'] or 'none'}"
    splits = {name: [s["sequences"], s["steps"], *s["lengths"].values()] for name, s in summary["splits"].items()}
    yield from _table(["split", "sequences", unit, "shortest", "median", "longest"], splits)
    for kind in ("feature", "target"):
        columns = {name: list(column.values()) for name, column in summary.get(f"{kind}s", {}).items()}
        yield from _table([kind, "mean", "min", "max", "missing"], columns)
    yield from _table(["class", "count"], {name: [count] for name, count in summary.get("classes", {}).items()})
    padding = {name: [one["windows"], f"{one['share']:.1%}"] for name, one in summary["padding"].items()}
    yield from _table([f"batching ({shape})", "windows", "padding"], padding)
    if remarks := [*_facts(summary["facts"]), *summary["notes"]]:
        yield ""
        yield from map(_printable, remarks)


def _table(header: list[str], rows: Mapping[str, list[Any]]) -> Iterator[str]:
    if not rows:
        return
    cells = [header, *([_printable(name)[:60], *map(_text, rows[name])] for name in list(rows)[:MAX_ROWS])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield ""
    for first, *rest in cells:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
    if len(rows) > MAX_ROWS:
        yield f"and {len(rows) - MAX_ROWS:,} more"


def _facts(facts: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """A source's own findings, whatever their names."""
    for name, value in list(facts.items())[:MAX_ROWS]:
        if isinstance(value, Mapping) and value:
            yield f"{indent}{name}:"
            yield from _facts(value, indent + "  ")
        elif value not in (None, [], {}):
            yield f"{indent}{name}: {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value[:MAX_ROWS])) + (", ..." if len(value) > MAX_ROWS else "")
    if type(value) in (int, float):
        return number(value) if abs(value) < 1e15 else f"{value:.5g}"
    return "-" if value is None else str(value)


def _printable(text: str) -> str:
    """A name from a file may hold a terminal's control codes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("train", describe, __doc__, arguments)


if __name__ == "__main__":
    main()
