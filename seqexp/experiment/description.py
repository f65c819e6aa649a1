"""What a config's data holds, as values and as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from seqexp.base.messages import log
from seqexp.base.plain_text import MAX_ROWS, aligned, number, printable
from seqexp.config.run_config import Config
from seqexp.data.sources import in_memory
from seqexp.data.summary import summarise
from seqexp.errors import UserError
from seqexp.experiment.preparation import checked
from seqexp.experiment.pretrained import with_vectors


class Description(dict[str, Any]):
    """The fields of `describe`'s result.json. It prints as the command does."""

    def __init__(self, summary: Mapping[str, Any], unit: str, shape: str) -> None:
        super().__init__(summary)
        self._unit, self._shape = unit, shape

    def __str__(self) -> str:
        return "\n".join(_lines(self, self._unit, self._shape))

    def warn(self) -> None:
        for warning in self["warnings"]:
            log.warning(printable(warning))


def description_of(config: Config, given: in_memory.Given | None = None) -> Description:
    """Read the data, and put it through training's own checks. `given` holds the splits that are in memory."""
    config = with_vectors(config.check())
    task, batching, name = config.task, config.batching, config.task.name
    dataset = config.read_by(
        lambda source: in_memory.survey(source, name, given) if given else source.survey(name), given
    )
    encoding = None
    try:
        config = config.with_decisions(dataset)
        task = config.task
        encoding = task.fit(dataset)
        checked(config, dataset, task.with_encoding(encoding))
    except UserError as error:
        if encoding is None and task.target_role != "auto":
            raise
        dataset.warnings.append(f"Training would be refused: {error}")  # the data is still worth a look
    unit = "tokens" if dataset.vocabulary else "steps"
    shape = f"{batching.size} lanes, window {batching.window}"
    return Description(summarise(dataset, encoding, batching), unit, shape)


def _lines(summary: dict[str, Any], unit: str, shape: str) -> Iterator[str]:
    yield f"task: {summary['task'] or 'none'}"
    splits = {
        name: [split["sequences"], split["steps"], *split["lengths"].values()]
        for name, split in summary["splits"].items()
    }
    yield from _table(["split", "sequences", unit, "shortest", "median", "longest"], splits)
    for kind in ("feature", "target"):
        columns = {name: list(column.values()) for name, column in summary.get(f"{kind}s", {}).items()}
        yield from _table([kind, "mean", "min", "max", "missing"], columns)
    categories = {
        name: [len(column["levels"]), column["unseen"], column["missing"], [level[:20] for level in column["levels"]]]
        for name, column in summary.get("categories", {}).items()
    }
    yield from _table(["category", "levels", "unseen", "missing", "values"], categories)
    yield from _table(["class", "count"], {name: [count] for name, count in summary.get("classes", {}).items()})
    padding = {name: [layout["windows"], f"{layout['share']:.1%}"] for name, layout in summary["padding"].items()}
    yield from _table([f"batching ({shape})", "windows", "padding"], padding)
    for remarks in (list(_facts(summary["facts"])), summary["notes"]):
        if remarks:
            yield from ["", *map(printable, remarks)]


def _table(header: list[str], rows: Mapping[str, list[Any]]) -> Iterator[str]:
    if not rows:
        return
    yield ""
    yield from aligned([header, *([name[:60], *map(_text, rows[name])] for name in list(rows)[:MAX_ROWS])])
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
