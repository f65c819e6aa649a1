"""Turn what an earlier release stored into today's format, one version at a time. No other code knows an older format.

To change what a run stores, extend the step to the newest format:

| What changed | Where |
|---|---|
| A class or a module has moved | `MOVED` |
| A method that a user's part overrides is renamed | A class such as `_OldHead`, in migrate_code.py |
| A config key is new, gone or means something else | `_config_to_3`. Write the value that gives the old behaviour |
| The encoding in run.json | `_encoding_to_3` |
| A checkpoint's record | `checkpoint_record` |
| A tag | `tags` |
| A source reads rightly what it misread | `may_have_misread` |

Nothing here reads conf/, whose defaults may change.
"""

from __future__ import annotations

import ast
import copy
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from seqexp.config.defaults import flatten
from seqexp.runs.format import FORMAT

Values = dict[str, Any]

MOVED = {
    "seqexp.base.quoting": "seqexp.base.plain_text",
    "seqexp.data.arrays.layouts": "seqexp.data.sources.arrays.layouts",
    "seqexp.data.batching": "seqexp.data.batching.options",
    "seqexp.data.calendar_inputs": "seqexp.data.time.calendar",
    "seqexp.data.clock": "seqexp.data.time.clock",
    "seqexp.data.cutting": "seqexp.data.batching.lanes",
    "seqexp.data.files": "seqexp.data.sources.files",
    "seqexp.data.intervals": "seqexp.data.time.intervals",
    "seqexp.data.readers": "seqexp.data.batching.readers",
    "seqexp.data.tf_dataset": "seqexp.data.batching.tf_dataset",
    "seqexp.nn.device": "seqexp.backend.device",
    "seqexp.nn.fast_scan": "seqexp.nn.scan.xla",
    "seqexp.nn.runtime": "seqexp.backend.runtime",
    "seqexp.nn.scan": "seqexp.nn.scan.reference",
    "seqexp.base.bounds.Share": "seqexp.base.bounds.Fraction",
    "seqexp.data.batching.Auto": "seqexp.data.batching.auto.Auto",
    "seqexp.data.tasks.Auto": "seqexp.tasks.auto.Auto",
    "seqexp.data.tasks.Classification": "seqexp.tasks.classification.Classification",
    "seqexp.data.tasks.NextToken": "seqexp.tasks.language.task.NextToken",
    "seqexp.data.tasks.Regression": "seqexp.tasks.regression.Regression",
}
"""Where each module, or name in a module, of formats 1 and 2 is today. A name's entry wins over its module's."""

_FORECASTS = {"forecast": "seqexp.tasks.forecast.task.Forecast", "next_step": "seqexp.tasks.next_step.NextStep"}
_SERIES_KEYS = ("season", "context", "scale", "transform", "channels")
_TS = "seqexp.data.sources.ts.Ts"


def run(manifest: Values, values: Values) -> tuple[Values, Values]:
    """The contents of a run's run.json and config.yaml. `format` stays the one that they were stored in."""
    version = manifest["format"]
    fitted = encoding(manifest["encoding"])
    values, choices = config(values, manifest["choices"], version, fitted["task"])
    if version < 3 and values["data"]["_target_"] == _TS:
        values["data"]["dimensions"] = _dimensions_with_empty_last(fitted)
    if version < 3 and fitted["predicts"] == "numbers" and len(fitted["targets"]) > 1:
        _several_targets_to_3(values, choices, fitted)
    code = {name: {"format": version} | entry for name, entry in manifest.get("code", {}).items()}
    return manifest | {"encoding": fitted, "choices": choices, "code": code}, values


def config(values: Values, choices: Mapping[str, str], version: int, task: str | None = None) -> tuple[Values, Values]:
    """A config of format `version`, and its groups' choices. `task` names the task that was fitted, if one was."""
    values, choices = copy.deepcopy(values), dict(choices)
    if version < 2:
        _config_to_2(values, choices)
    if version < 3:
        _config_to_3(values, choices, task)
    return values, choices


def config_file(values: Values, choices: Mapping[str, str]) -> tuple[Values, Values]:
    """A run's config.yaml that came without its run.json. Its classes show its format."""
    targets = [section.get("_target_") for section in values.values() if isinstance(section, dict)]
    if not any(isinstance(target, str) and target != moved(target) for target in targets):
        return values, dict(choices)
    return config(values, choices, 2 if "block" in values else 1)


def parameters(stored: Mapping[str, str], stored_tags: Mapping[str, str], version: int) -> dict[str, str]:
    """The MLflow parameters of a run that began in format `version`. They are its config, flat and as text."""
    if version == FORMAT:
        return dict(stored)
    options = defaults_of_2()["options"]
    choices = {group: stored.get(group, next(iter(names))) for group, names in options.items()}
    values: Values = {group: {"_target_": options[group].get(name, "")} for group, name in choices.items()}
    for key, text in stored.items():
        section, _, name = key.partition(".")
        if name:
            values.setdefault(section, {})[name] = _parsed(text)
        elif key not in options:
            values[key] = text
    values, choices = config(values, choices, version, tags(stored_tags, version).get("task"))
    flat = flatten(values)
    return choices | {key: str(value) for key, value in flat.items() if not key.endswith("._target_")}


def encoding(record: Values) -> Values:
    """An encoding's JSON, of any format. Its fields show which."""
    if "predicts" in record:
        return record
    return _encoding_to_3({"categories": {}, "counts": [], "habits": {}} | record)


def checkpoint_record(record: Values, arrays: Mapping[str, Mapping[str, Any]]) -> Values:
    """The `record` of a checkpoint that has these `arrays`."""
    record = copy.deepcopy(record)
    version = record.get("format", FORMAT)
    if version < 2:
        _checkpoint_to_2(record, outputs=len(arrays["weights"]["head/bias"]))
    return record


def tags(stored: Mapping[str, str], version: int) -> dict[str, str]:
    """The MLflow tags of a run that began in format `version`."""
    migrated = dict(stored)
    if version < 2:
        migrated = {"scan": "xla", "seqexp.higher_is_better": json.dumps(["accuracy"])} | migrated
    if version < 3 and migrated.get("task") == "forecast" and "task.context" not in migrated:
        migrated["task"] = "next_step"
    if version < 3:
        baselines = dict.fromkeys(("last_value", "seasonal_naive", "ridge", "mean"), "rmse")
        baselines |= {"majority": "accuracy", "seasonal_naive_mase": "mase", "seasonal_naive_smape": "smape"}
        migrated.setdefault("seqexp.baselines", json.dumps(baselines))
    return migrated


def may_have_misread(version: int, values: Values) -> bool:
    """Whether the release that stored a run may have read its data wrongly, so that the same file has other checksums.

    Format 1's reader of tables got some calendars, clock changes, headers and last rows wrong. Format 2's skipped
    some of a folder's files, and read each part of a table as a sequence. On a grid, it summed unfinished periods,
    lost rare classes, and took the first row for the last in a file that runs backwards. Both kept the rounding
    errors of Excel's days.
    """
    data = values["data"]
    if "time_format" not in data:
        return False
    if version < 3 and data["time_format"] == "excel":
        return True
    if version < 3 and data.get("interval") not in (None, "none"):
        has_classes = values["task"]["_target_"].endswith(("Classification", "Auto")) and data.get("target")
        if data.get("aggregate") != "mean" or has_classes or data.get("categories") not in (None, "none"):
            return True
    places = [Path(data[split]) for split in ("train", "valid", "test") if data.get(split)]
    return version < 2 or (version < 3 and any(place.is_dir() or "*" in place.name for place in places))


@cache
def defaults_of_2() -> Values:
    """The defaults and the options of the release that wrote format 2."""
    return yaml.safe_load(Path(__file__).with_name("format_2_defaults.yaml").read_text("utf-8"))


def moved(name: str) -> str:
    """Today's dotted path of a name that formats 1 and 2 had in a module."""
    module, _, attribute = name.rpartition(".")
    return MOVED.get(name) or (f"{MOVED[module]}.{attribute}" if module in MOVED else name)


# Format 1 to format 2


def _config_to_2(values: Values, choices: Values) -> None:
    """Format 1 had plain layers and the task's own head. The keys that it lacked had format 2's defaults."""
    values |= {"block": {"_target_": "seqexp.nn.blocks.Plain"}, "head": {"_target_": "seqexp.nn.heads.Auto"}}
    choices |= {"block": "plain", "head": "auto"}
    if "time_format" in values["data"]:  # a user's subclass of the table too
        values["data"].setdefault("history", False)


def _checkpoint_to_2(record: Values, outputs: int) -> None:
    record["machine"] |= {"scan": "xla", "workers": 1}
    progress = record["progress"]
    # It kept no count of all targets. Each of its epochs had as many as the last.
    in_an_epoch = int(progress["last_epoch"].get("targets", 0))
    progress["targets"] = progress["epoch"] * in_an_epoch + progress["epoch_totals"]["targets"]
    for totals in (progress["epoch_totals"], progress["point_totals"]):
        if "correct" in totals["sums"]:  # the tallies by class begin here
            totals["sums"]["tallies"] = [[0.0] * outputs for _ in range(3)]


# Format 2 to format 3


def _config_to_3(values: Values, choices: Values, task: str | None) -> None:
    _write_defaults(values)
    values["replay"] = True
    values["cells"] = values["model"]["cells"] = None
    if _is_ours(values["cell"]):
        values["cell"]["convolution"] = 0
    _split_tasks(values, choices, task)
    _source_to_3(values["data"], choices)
    if values["batching"]["_target_"] == "seqexp.data.batching.Auto":  # it packed several sequences at any cost
        values["batching"]["max_padding"] = None
    values["model"] |= {"vectors": None, "pooling": "last"}
    values["trainer"]["score_repeats"] = True
    values["optim"] = {"groups": None, "frozen": None} | values["optim"]
    values["model"] |= {"final_norm": "none", "final_gain": 1.0}
    if values["block"]["_target_"] == "seqexp.nn.blocks.Residual":
        values["block"] |= {"norm": "layer", "gated": False}
    for section in values.values():
        if isinstance(section, dict) and "_target_" in section:
            section["_target_"] = moved(section["_target_"])


def _source_to_3(data: Values, choices: Values) -> None:
    if "time_format" not in data and _is_ours(data):  # only a table has a history
        data.pop("history", None)
    elif "time_format" in data and data.get("history") and not _as_list(data.get("time")):
        data["history"] = "ids"  # without times, the ids alone decided
    if data.keys() >= {"time_format", "max_gap", "aggregate"}:  # a user's subclass of the table too
        data |= table_keys(data)
    if data["_target_"] == "seqexp.data.sources.ptb.PennTreebank" and data["train"]:  # it then read that file
        data["_target_"] = "seqexp.data.sources.text.Text"
        del data["lines"]
        choices["data"] = "text"
    if data.keys() >= {"level", "min_count", "max_vocabulary"}:  # a text, and a user's subclass of it too
        keys = {"tokenizer": None, "column": "auto", "target": None, "separator": None, "max_held_out": None}
        data |= keys | {"format": "text"} | data  # whatever a file held, it was one plain text
    if data["_target_"] == _TS:
        data["dimensions"] = None
    if data["_target_"] == "seqexp.data.sources.synthetic.Synthetic":
        data["test_length"] = None
    if "valid_steps" in data and "time_format" not in data and _is_ours(data):
        data["overlap"] = 0


def _several_targets_to_3(values: Values, choices: Values, fitted: Values) -> None:
    """Their errors were pooled in the data's units, and `auto` took columns of 0 and 1 for numbers."""
    head, trainer = values["head"], values["trainer"]
    if _is_ours(head) and not trainer["objective"]:
        trainer["objective"] = "pinball" if head.get("quantiles") else "rmse"
    scale = fitted["target_scale"]
    columns = zip(scale["mean"], scale["deviation"], strict=True)
    are_answers = all(mean in (0, 1) or abs(deviation**2 - mean * (1 - mean)) < 1e-9 for mean, deviation in columns)
    if are_answers and fitted["task"] == "regression" and values["task"]["_target_"] == MOVED["seqexp.data.tasks.Auto"]:
        values["task"] = {"_target_": MOVED["seqexp.data.tasks.Regression"], "scored": values["task"]["scored"]}
        choices["task"] = "regression"


def table_keys(data: Values) -> Values:
    """The keys with which a table is read as formats 1 and 2 read it. They decided nothing from the file."""
    unset = {"id": "none", "time": "none", "interval": "none", "categories": "none", "layout": "long", "missing": []}
    keys: Values = {"closed": [], "spelling": "exact", "thousands": None}
    if data.get("sheet", 0) is None:
        keys["sheet"] = "first"
    for key in unset.keys() & data.keys():
        if data[key] is None:
            keys[key] = unset[key]
        elif data[key] in ("auto", "none"):  # it was a column's name, or a marker
            keys[key] = [data[key]]
    return keys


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
        record["extra"]["mase_season"] = record["extra"]["season"]
        record["extra"] |= dict.fromkeys(("cumulative", "bounds_given", "has_mean"), False)
        record["extra"] |= {"bounds": [], "covariates": [], "beginnings": [], "launched_after": None}
        record["task"] = "forecast"
    elif record["task"] == "forecast":
        record["task"] = "next_step"
    return record


def _write_defaults(values: Values) -> None:
    """A user's class may have defaults of its own. It gets those of its base class from migrate_code.py."""
    defaults = copy.deepcopy(defaults_of_2())
    for key, value in defaults["run"].items():
        values.setdefault(key, value)
    for name in ("tracking", "model", "trainer"):
        values[name] = defaults["sections"][name] | values.get(name, {})
    for group in defaults["options"]:
        if _is_ours(values[group]):
            own = defaults["classes"].get(values[group]["_target_"], {})
            for key, value in (defaults["sections"].get(group, {}) | own).items():
                values[group].setdefault(key, value)


def _split_tasks(values: Values, choices: Values, fitted: str | None) -> None:
    """All tasks had the same keys, and `forecast` was either of today's `next_step` and `forecast`."""
    task, data, head = values["task"], values["data"], values["head"]
    kind = task["_target_"].rpartition(".")[2]
    name = fitted or (_forecast_named_by(values) if _is_ours(task) else None)
    if name == "forecast" and head.get("quantiles") and not values["trainer"]["objective"]:
        values["trainer"]["objective"] = "pinball"
    if head["_target_"] == "seqexp.nn.heads.Auto" and head["loss"] == "mse":
        # The default loss chose no head. Today a loss chooses the point head, which a forecast would not try first.
        head["loss"] = "mse" if name == "forecast" and not head["quantiles"] else None
    if name == "next_step" and data.get("history") and data.get("features"):
        features, targets = _as_list(data["features"]), _as_list(data.get("target"))
        if missing := [target for target in targets if target not in features]:
            data["features"] = features + missing
    if not _is_ours(task):
        return
    if name == "forecast":
        task["context"] = task["context"] or ("auto" if task["scale"] == "rolling" else 1)
    if name in _FORECASTS:
        kept = ("horizon", *_SERIES_KEYS) if name == "forecast" else ("horizon", "season")
        values["task"] = {"_target_": _FORECASTS[name]} | {key: task[key] for key in kept}
        if name == "forecast":
            values["task"]["mase_season"] = task["season"]
            values["task"] |= {"simulated": 0.0, "full_test": False, "new_series": False}
            values["task"]["bounds"] = "auto"
        choices["task"] = name
    elif kind == "Auto":
        task["bounds"] = None
        task |= dict.fromkeys(("horizon", "context", "scale", "transform", "channels", "mase_season"))
        task |= dict.fromkeys(("simulated", "full_test", "new_series"))
    elif kind == "NextToken":
        values["task"] = {"_target_": task["_target_"]}
        choices["task"] = "next_token"
    else:
        values["task"] = {"_target_": task["_target_"], "scored": task["scored"]}


def _forecast_named_by(values: Values) -> str | None:
    """The one of today's two forecasts that a config's keys ask for, if they ask for one."""
    task, data = values["task"], values["data"]
    kind = task["_target_"].rpartition(".")[2]
    is_for_classes = values["head"]["_target_"] in ("seqexp.nn.heads.Classes", "seqexp.nn.heads.Labels")
    if kind != "Forecast" and (kind != "Auto" or is_for_classes):
        return None
    defaults = defaults_of_2()["sections"]["task"]
    if data.get("known") or data.get("calendar") or any(task[key] != defaults[key] for key in _SERIES_KEYS):
        return "forecast"
    if kind == "Forecast" or task["horizon"] != 1 or _as_list(data.get("target")):
        return "next_step"
    return None


def _is_ours(section: Values) -> bool:
    return section["_target_"].startswith("seqexp.")


def _parsed(text: str) -> Any:
    """The value whose `str` a parameter is."""
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        value = ast.literal_eval(text)
        if str(value) == text and not isinstance(value, dict):
            return value
    return text


def _as_list(columns: Any) -> list[Any]:
    if columns is None:
        return []
    return columns if isinstance(columns, list) else [columns]
