"""A run as an MLflow pyfunc model. It takes a row for each step or text, and gives the table of `predict`.

Stored models name this module and its `_load_pyfunc`: neither may ever move.
"""

from __future__ import annotations

import json
import os
import platform
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from seqexp.base.messages import log
from seqexp.base.plain_text import quoted
from seqexp.config.run_config import Config
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.sources.table import Table
from seqexp.data.time.calendar import LEVELS
from seqexp.errors import UserError
from seqexp.formats.wheel import own_wheel
from seqexp.inference.inputs import table_settings
from seqexp.inference.trained import TrainedModel
from seqexp.runs.format import BEST, CONFIG, MANIFEST
from seqexp.runs.saved import Saved
from seqexp.tracking.registry import versions_of
from seqexp.tracking.run import Run
from seqexp.training.scoring import Scorer

if TYPE_CHECKING:
    from pandas import DataFrame

FOLDER, DATA = "model", "data"
TRUST_VARIABLE = "SEQEXP_TRUST"
"""Not MLflow's `model_config`: that is stored in the model, where whoever alters the config could set it too."""


def write_model(run: Run, config: Config, scorer: Scorer, dataset: Dataset, others: Iterable[str]) -> None:
    """Make the model from the run's files, and any `others` that it needs. MLflow's `log_model` would take seconds."""
    import mlflow
    from mlflow.models import Model

    versions = versions_of(run) if run.fetch(f"{FOLDER}/MLmodel") else []
    if versions:
        log.warning(
            f"The run's model was registered as {versions[0]} while it trained on, and stays as it was. "
            f"For a model of the new weights, in a new run: resume={run.id}"
        )
        return
    code = json.loads((run.folder / MANIFEST).read_bytes())["code"]
    for name in (CONFIG, MANIFEST, *(module["file"] for module in code.values()), *others):
        run.add_file(f"{FOLDER}/{DATA}/{name}", run.folder / name)
    run.link(f"{FOLDER}/{DATA}/{BEST}", BEST)
    wheel, content = own_wheel()
    with run.writing(f"{FOLDER}/wheels/{wheel}") as file:
        file.write(content)
    python = platform.python_version()
    requirements = [f"./wheels/{wheel}", f"mlflow=={mlflow.__version__}"]
    environment = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    conda = {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": requirements}]}
    requests = _requests(scorer, config)
    if table_settings(config) and _has_several_series(dataset):
        requests.required_ids = requests.table.listed("id")
    model = Model(artifact_path=FOLDER, run_id=run.id, signature=requests.signature())
    mlflow.pyfunc.add_to_model(model, __name__, data=DATA, conda_env="conda.yaml", python_env="python_env.yaml")
    files = {
        "requirements.txt": "\n".join(requirements) + "\n",
        "python_env.yaml": yaml.safe_dump(environment),
        "conda.yaml": yaml.safe_dump(conda),
        "serving_input_example.json": json.dumps({"dataframe_records": requests.example()}),
        "MLmodel": model.to_yaml(),  # last, for it makes the folder a model
    }
    for name, text in files.items():
        run.write_text(f"{FOLDER}/{name}", text)


def _has_several_series(dataset: Dataset) -> bool:
    """The pieces of a series that has long gaps are called ID, ID#2, ID#3 and so on."""
    ids = {re.sub(r"#\d+#*$", "", sequence.id) for split in dataset.splits.values() for sequence in split}
    return len(ids) > 1


class _RowRequests:
    """A row for each step. MLflow matches columns by name, so one that was given by its place gets a name."""

    def __init__(self, scorer: Scorer, config: Config) -> None:
        self.task, self.encoding = scorer.task, scorer.task.encoding
        self.column_types = self.task.column_types(scorer.model.head)
        table = table_settings(config) or Table().resolved()
        ids, times = _named(table.listed("id")), _named(table.listed("time"))
        id_is_taken = "id" in (name.casefold() for name in (*self.encoding.features, *self.encoding.targets, *times))
        self.table = replace(table, id=ids or ("none" if id_is_taken else "id"), time=times or "none")
        self.trained_ids: list[str] = ids
        self.required_ids: Iterable[str] = ()

    def signature(self) -> Any:
        from mlflow.models import ModelSignature
        from mlflow.types.schema import ColSpec, ParamSchema, ParamSpec, Schema

        def schema(required: dict[str, str], optional: dict[str, str]) -> Any:
            specs = [ColSpec(kind, name) for name, kind in required.items()]
            specs += [ColSpec(kind, name, required=False) for name, kind in optional.items() if name not in required]
            return Schema(list(specs))

        params = ParamSchema([ParamSpec("origins", "string", "all")]) if self.encoding.horizon else None
        return ModelSignature(schema(*self.input_columns()), schema(*self.output_columns()), params)

    def output_columns(self) -> tuple[dict[str, str], dict[str, str]]:
        """The types of an answer's columns: those that it always has, and the others."""
        predicted, actual = self.column_types
        times = {"time": "string"} if self.table.listed("time") else {}
        if times and "lead" in predicted:
            times["target_time"] = "string"
        always = {"id": "string", "position": "long"} | predicted
        ids = {name: "string" for name in self.trained_ids if name not in always}
        return always, ids | times | actual

    def input_columns(self) -> tuple[dict[str, str], dict[str, str]]:
        """The types of a request's columns: the required ones, and the optional ones."""
        # MLflow's AnyType would suit ids and times better, but with it the server refuses CSV.
        optional = dict.fromkeys([*self.table.listed("id"), *self.table.listed("time")], "string")
        optional |= dict.fromkeys(self.encoding.targets, self.task.truth_type)
        required = dict.fromkeys(self.encoding.features, "double") | dict.fromkeys(self.encoding.categories, "string")
        required |= dict.fromkeys(self.required_ids, "string")
        return {name: kind for name, kind in required.items() if name not in LEVELS}, optional

    def example(self) -> list[dict[str, Any]]:
        """It is made of no row of the data."""
        means = dict(zip(self.encoding.features, self.encoding.input_scale.mean.tolist(), strict=True))
        row = means | {name: levels[0] for name, levels in self.encoding.categories.items()}
        row |= dict.fromkeys(self.required_ids, "0")
        if row.keys().isdisjoint(LEVELS):
            return [row] * 2
        row = {name: value for name, value in row.items() if name not in LEVELS}
        day, *others = self.table.listed("time")
        return [row | {day: f"2000-01-0{number}"} | dict.fromkeys(others, "0") for number in (3, 4)]

    def read(self, frame: DataFrame, inputs: Any) -> list[Sequence]:
        table = self.table
        for key in ("id", "time"):
            absent = [name for name in table.listed(key) if name not in frame]
            if 0 < len(absent) < len(table.listed(key)):
                raise UserError(f"The input lacks {', '.join(absent)}. Give every column of the {key}, or none.")
        if not set(table.listed("id")) <= set(frame):
            table = replace(table, id="none")
        if not table.listed("time") or not set(table.listed("time")) <= set(frame):
            table = replace(
                table, time="none", time_format=None, interval="none", closed=[], max_gap=None, aggregate="mean"
            )
        sequences = inputs.frame(frame, table)
        # MLflow drops a column that is spelt otherwise, and not every model's signature requires the id.
        if self.trained_ids and not table.listed("id") and table.listed("time"):
            share_a_step = sum(map(len, sequences)) < len(frame)
            if share_a_step or frame.duplicated(list(table.listed("time"))).any():
                raise UserError(
                    "Some rows share their time, so they may be of several series. "
                    f"Give each row its {' and '.join(self.trained_ids)}, under exactly that name."
                )
        return sequences


class _TextRequests(_RowRequests):
    """A row for each text."""

    def input_columns(self) -> tuple[dict[str, str], dict[str, str]]:
        return {"text": "string"}, {}

    def example(self) -> list[dict[str, Any]]:
        assert self.encoding.vocabulary
        return [{"text": self.encoding.vocabulary.tokens[0]}]

    def read(self, frame: DataFrame, inputs: Any) -> list[Sequence]:
        return inputs.read(frame["text"])


class _SentenceRequests(_RowRequests):
    """A row for each text to label or to tag, in a column called `text` or as in training."""

    def __init__(self, scorer: Scorer, config: Config) -> None:
        super().__init__(scorer, config)
        self.by_word = "token" in self.column_types.predicted
        self.column: str = "text" if self.by_word else config.values["data"]["column"]

    def input_columns(self) -> tuple[dict[str, str], dict[str, str]]:
        columns = dict.fromkeys([self.column, "text"], "string")
        return (columns, {}) if len(columns) == 1 else ({}, columns)

    def output_columns(self) -> tuple[dict[str, str], dict[str, str]]:
        predicted = self.column_types.predicted
        given = f"input_{self.column}" if self.column in predicted else self.column
        return {"id": "string"} | ({"position": "long"} if self.by_word else {given: "string"}) | predicted, {}

    def example(self) -> list[dict[str, Any]]:
        return [{self.column: "An example."}]

    def read(self, frame: DataFrame, inputs: Any) -> list[Sequence]:
        columns = [frame[name].astype(object) for name in (self.column, "text") if name in frame]
        if not columns:  # MLflow has dropped what the signature does not name, a bare list of texts too
            request = json.dumps({"dataframe_records": self.example()}, ensure_ascii=False)
            raise UserError(f"The input has no column called {quoted(self.column)}. Send a request such as {request}")
        first, last = columns[0], columns[-1]
        texts = first.where(first.notna(), last.where(last.notna(), "")).tolist()
        for number, text in enumerate(texts, 1):
            if not isinstance(text, str) and not self.by_word:  # a tagger takes lists of words too
                raise UserError(f"Row {number} holds {quoted(text)}, which is not text. Send one string in each row.")
        return inputs.read(texts)


def _named(columns: Iterable[str]) -> Any:
    return [f"f{name}" if name.isdecimal() else name for name in columns]


def _requests(scorer: Scorer, config: Config) -> _RowRequests:
    encoding = scorer.task.encoding
    if not encoding.vocabulary:
        return _RowRequests(scorer, config)
    return _TextRequests(scorer, config) if encoding.predicts == "tokens" else _SentenceRequests(scorer, config)


class Served:
    """What MLflow's server calls."""

    def __init__(self, model: TrainedModel) -> None:
        self.model = model
        self.requests = _requests(model.scorer, model.saved.config)

    def predict(self, frame: DataFrame, params: dict[str, Any] | None = None) -> DataFrame:
        """Answer a request with the table of `predict`."""
        from mlflow.exceptions import MlflowException

        try:
            table = self.model.table(self.requests.read(frame, self.model.inputs), **params or {})
        except UserError as error:  # of any other error, the server shows only a traceback
            raise MlflowException.invalid_parameter_value(str(error)) from None
        always, sometimes = self.requests.output_columns()
        for name in table.columns:
            if (always | sometimes).get(name) == "string":
                table[name] = table[name].map(str, na_action="ignore")
            if name in sometimes or table[name].isna().any():  # JSON has no NaN
                table[name] = table[name].astype(object).where(table[name].notna(), None)
        return table


def _load_pyfunc(path: str) -> Served:
    trust = os.environ.get(TRUST_VARIABLE, "").lower() in ("1", "true")
    try:
        return Served(TrainedModel(Saved.in_folder(Path(path), trust)).ready())
    except UserError as error:
        raise UserError(str(error).replace("add trust=true", f"set {TRUST_VARIABLE}=true")) from None
