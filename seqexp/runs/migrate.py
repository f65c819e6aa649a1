"""Turn what an earlier release stored into today's format, one version at a time. No other code knows an older format.

To change what a run stores, extend the step to the newest format:

| What changed | Where |
|---|---|
| A class or a module has moved | `MOVED` |
| A method that a user's part overrides has another name | `RENAMED_METHODS` |
| A config key is new, gone or means something else | `_config_to_3`. Write the value that gives the old behaviour |
| The encoding in run.json | `_encoding_to_3` |
| A checkpoint's record | `checkpoint_record` |
| A tag | `tags` |

Nothing here reads conf/, whose defaults may change.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from seqexp.runs.format import FORMAT

Values = dict[str, Any]

MOVED = {
    "seqexp.data.batching": "seqexp.data.batching.options",
    "seqexp.data.tasks.Auto": "seqexp.tasks.auto.Auto",
    "seqexp.data.tasks.Classification": "seqexp.tasks.classification.Classification",
    "seqexp.data.tasks.NextToken": "seqexp.tasks.language.task.NextToken",
    "seqexp.data.tasks.Regression": "seqexp.tasks.regression.Regression",
}
"""Where each module, or name in a module, of formats 1 and 2 is today. A name's entry wins over its module's."""

RENAMED_METHODS = {
    "seqexp.nn.head.Head": {"settled": "check", "defeats": "shortcomings"},
}
"""By today's base class: each method's name in formats 1 and 2, and its name today."""

_FORECASTS = {"forecast": "seqexp.tasks.forecast.task.Forecast", "next_step": "seqexp.tasks.next_step.NextStep"}
_SERIES_KEYS = ("season", "context", "scale", "transform", "channels")
_TABLE = "seqexp.data.sources.table.Table"
_TS = "seqexp.data.sources.ts.Ts"


def run(manifest: Values, values: Values) -> tuple[Values, Values]:
    """The contents of a run's run.json and config.yaml. `format` stays the one that they were stored in."""
    version = manifest["format"]
    fitted = encoding(manifest["encoding"])
    values, choices = config(values, manifest["choices"], version, fitted["task"])
    if version < 3 and values["data"]["_target_"] == _TS:
        values["data"]["dimensions"] = _dimensions_with_empty_last(fitted)
    return manifest | {"encoding": fitted, "choices": choices}, values


def config(values: Values, choices: Mapping[str, str], version: int, task: str | None = None) -> tuple[Values, Values]:
    """A config of format `version`, and its groups' choices. `task` names the task that was fitted, if one was."""
    values, choices = copy.deepcopy(values), dict(choices)
    if version < 2:
        _config_to_2(values, choices)
    if version < 3:
        _config_to_3(values, choices, task)
    return values, choices


def encoding(record: Values) -> Values:
    """An encoding's JSON, of any format. Its fields show which."""
    return record if "predicts" in record else _encoding_to_3({"categories": {}, "counts": [], "habits": {}} | record)


def checkpoint_record(record: Values) -> Values:
    """The `record` of a checkpoint."""
    record = copy.deepcopy(record)
    version = record.get("format", FORMAT)
    if version < 2:
        record["machine"] |= {"scan": "xla", "workers": 1}
    return record


def tags(stored: Mapping[str, str], version: int) -> dict[str, str]:
    """The MLflow tags of a run that began in format `version`."""
    migrated = dict(stored)
    if version < 3 and migrated.get("task") == "forecast" and "task.context" not in migrated:
        migrated["task"] = "next_step"
    return migrated


def moved(name: str) -> str:
    """Today's dotted path of a name that formats 1 and 2 had in a module."""
    module, _, attribute = name.rpartition(".")
    return MOVED.get(name) or (f"{MOVED[module]}.{attribute}" if module in MOVED else name)


# Format 1 to format 2


def _config_to_2(values: Values, choices: Values) -> None:
    """Format 1 had plain layers and the task's own head. The keys that it lacked had format 2's defaults."""
    values |= {"block": {"_target_": "seqexp.nn.blocks.Plain"}, "head": {"_target_": "seqexp.nn.heads.Auto"}}
    choices |= {"block": "plain", "head": "auto"}


# Format 2 to format 3


def _config_to_3(values: Values, choices: Values, task: str | None) -> None:
    _write_defaults(values)
    _split_tasks(values, choices, task)
    _source_to_3(values["data"], choices)
    for section in values.values():
        if isinstance(section, dict) and "_target_" in section:
            section["_target_"] = moved(section["_target_"])


def _source_to_3(data: Values, choices: Values) -> None:
    if "time_format" not in data:  # only a table has a history
        data.pop("history", None)
    elif data["history"] and not _as_list(data["time"]):  # without times, the ids alone decided
        data["history"] = "ids"
    if data["_target_"] == "seqexp.data.sources.ptb.PennTreebank" and data["train"]:  # it then read that file
        data["_target_"] = "seqexp.data.sources.text.Text"
        del data["lines"]
        choices["data"] = "text"
    if data["_target_"] == _TS:
        data["dimensions"] = None


def _dimensions_with_empty_last(fitted: Values) -> int | None:
    """Format 1 read a .ts line's last colon as the start of a dimension. With no values, it got the scale 0 and 1."""
    scale = fitted["input_scale"]
    columns = zip(fitted["features"], scale["mean"], scale["deviation"], strict=True)
    index, mean, deviation = max((int(name[1:]), mean, deviation) for name, mean, deviation in columns)
    return index + 1 if (mean, deviation) == (0, 1) else None


def _encoding_to_3(record: Values) -> Values:
    record["dialect"] = record.pop("habits")
    if record["vocabulary"]:
        record["predicts"] = "tokens"
    elif record["target_scale"]:
        record["predicts"] = "numbers"
    else:
        record["predicts"] = "classes" if record["classes"] else "labels"
    if "context" in record:
        names = ("season", "context", "rolling", "apart", "means", "deviations", "interval", "effects", "signed")
        record["extra"] = {name: record.pop(name, []) for name in names} | {"asinh_scales": record.pop("knees")}
        record["task"] = "forecast"
    elif record["task"] == "forecast":
        record["task"] = "next_step"
    return record


@cache
def _defaults_of_2() -> Values:
    return yaml.safe_load(Path(__file__).with_name("format_2_defaults.yaml").read_text("utf-8"))


def _write_defaults(values: Values) -> None:
    defaults = copy.deepcopy(_defaults_of_2())
    for key, value in defaults["run"].items():
        values.setdefault(key, value)
    for name, section in values.items():
        if isinstance(section, dict):
            # A user's subclass of the table shows in its keys.
            kind = _TABLE if name == "data" and "time_format" in section else section.get("_target_")
            for key, value in (defaults["sections"].get(name, {}) | defaults["classes"].get(kind, {})).items():
                section.setdefault(key, value)


def _split_tasks(values: Values, choices: Values, fitted: str | None) -> None:
    """All tasks had the same keys, and `forecast` was either of today's `next_step` and `forecast`."""
    task, data, head = values["task"], values["data"], values["head"]
    module, _, kind = task["_target_"].rpartition(".")
    is_ours = module == "seqexp.data.tasks"
    name = fitted or (_forecast_named_by(values) if is_ours else None)
    if name == "forecast":
        task["context"] = task["context"] or ("auto" if task["scale"] == "rolling" else 1)
        if head.get("quantiles") and not values["trainer"]["objective"]:
            values["trainer"]["objective"] = "pinball"
    if head["_target_"] == "seqexp.nn.heads.Auto" and head["loss"] == "mse":
        # The default loss chose no head. Today a loss chooses the point head, which a forecast would not try first.
        head["loss"] = "mse" if name == "forecast" and not head["quantiles"] else None
    if name == "next_step" and data.get("history") and data.get("features"):
        features, targets = _as_list(data["features"]), _as_list(data.get("target"))
        if missing := [target for target in targets if target not in features]:
            data["features"] = features + missing
    if not is_ours:
        return
    if name in _FORECASTS:
        kept = ("horizon", *_SERIES_KEYS) if name == "forecast" else ("horizon", "season")
        values["task"] = {"_target_": _FORECASTS[name]} | {key: task[key] for key in kept}
        choices["task"] = name
    elif kind == "Auto":
        task |= dict.fromkeys(("horizon", "context", "scale", "transform", "channels"))
    else:
        values["task"] = {"_target_": task["_target_"]} | ({} if kind == "NextToken" else {"scored": task["scored"]})


def _forecast_named_by(values: Values) -> str | None:
    """The one of today's two forecasts that a config's keys ask for, if they ask for one."""
    task, data = values["task"], values["data"]
    kind = task["_target_"].rpartition(".")[2]
    is_for_classes = values["head"]["_target_"] in ("seqexp.nn.heads.Classes", "seqexp.nn.heads.Labels")
    if kind != "Forecast" and (kind != "Auto" or is_for_classes):
        return None
    defaults = _defaults_of_2()["sections"]["task"]
    if data.get("known") or data.get("calendar") or any(task[key] != defaults[key] for key in _SERIES_KEYS):
        return "forecast"
    if kind == "Forecast" or task["horizon"] != 1 or _as_list(data.get("target")):
        return "next_step"
    return None


def _as_list(columns: Any) -> list[Any]:
    if columns is None:
        return []
    return columns if isinstance(columns, list) else [columns]
