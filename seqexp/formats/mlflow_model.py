"""A run as an MLflow pyfunc model. It takes a row for each step or text, and gives the table of `predict`.

Stored models name this module and its `_load_pyfunc`: neither may ever move.
"""

from __future__ import annotations

import json
import os
import platform
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from seqexp.base.version import __version__
from seqexp.config.run_config import Config
from seqexp.data.encoding import Encoding
from seqexp.data.sources.table import Table
from seqexp.errors import UserError
from seqexp.inference import spread
from seqexp.inference.inputs import table_settings
from seqexp.inference.trained import TrainedModel
from seqexp.runs.format import BEST, CONFIG, MANIFEST
from seqexp.runs.saved import Saved
from seqexp.tracking.run import Run

if TYPE_CHECKING:
    from pandas import DataFrame

FOLDER, DATA = "model", "data"
TRUST_VARIABLE = "SEQEXP_TRUST"
"""Not MLflow's `model_config`: that is stored in the model, where whoever alters the config could set it too."""


def write_model(run: Run, config: Config, encoding: Encoding) -> None:
    """From the files that the run has just written. MLflow's `log_model` would take seconds over the same."""
    import mlflow
    from mlflow.models import Model

    for name in (CONFIG, MANIFEST, BEST, *([spread.FILE] if encoding.target_scale else [])):
        run.add_file(f"{FOLDER}/{DATA}/{name}", run.folder / name)
    python, needs = platform.python_version(), [f"seqexp=={__version__}", f"mlflow=={mlflow.__version__}"]
    environment = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    conda = {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": needs}]}
    model = Model(artifact_path=FOLDER, run_id=run.id, signature=_signature(_table(config, encoding), encoding))
    mlflow.pyfunc.add_to_model(model, __name__, data=DATA, conda_env="conda.yaml", python_env="python_env.yaml")
    files = {
        "requirements.txt": "\n".join(needs) + "\n",
        "python_env.yaml": yaml.safe_dump(environment),
        "conda.yaml": yaml.safe_dump(conda),
        "serving_input_example.json": json.dumps({"dataframe_records": _example(encoding)}),
        "MLmodel": model.to_yaml(),  # last, for it makes the folder a model
    }
    for name, text in files.items():
        run.write_text(f"{FOLDER}/{name}", text)


class Served:
    def __init__(self, model: TrainedModel) -> None:
        self.model, self.table = model, _table(model.saved.config, model.encoding)

    def predict(self, frame: DataFrame, params: dict[str, Any] | None = None) -> DataFrame:
        from mlflow.exceptions import MlflowException

        try:
            table = self._predict(frame)
        except UserError as error:  # of any other error, the server shows only a traceback
            raise MlflowException.invalid_parameter_value(str(error)) from None
        for name in {"label", "time"} & set(table):
            table[name] = table[name].astype(str)
        if "actual" in table and self.model.encoding.classes:
            table["actual"] = table["actual"].map(str, na_action="ignore")
        for name in {"actual", "score"} & set(table):  # JSON has no NaN
            table[name] = table[name].astype(object).where(table[name].notna(), None)
        return table

    def _predict(self, frame: DataFrame) -> DataFrame:
        model, table = self.model, self.table
        if model.encoding.vocabulary:
            return model.predict_table(frame["text"])
        for key in ("id", "time"):
            absent = [name for name in table.listed(key) if name not in frame]
            if 0 < len(absent) < len(table.listed(key)):
                raise UserError(f"The input lacks {', '.join(absent)}. Give every column of the {key}, or none.")
        if not set(table.listed("id")) <= set(frame):
            table = replace(table, id=None)
        if not set(table.listed("time")) <= set(frame):
            table = replace(table, time=None, time_format=None, interval=None, max_gap=None)
        return model.table(model.inputs.frame(frame, table))


def _load_pyfunc(path: str) -> Served:
    trust = os.environ.get(TRUST_VARIABLE, "").lower() in ("1", "true")
    try:
        return Served(TrainedModel(Saved.in_folder(Path(path), trust)).ready())
    except UserError as error:
        raise UserError(str(error).replace("add trust=true", f"set {TRUST_VARIABLE}=true")) from None


def _table(config: Config, encoding: Encoding) -> Table:
    """How a request's rows become sequences. MLflow matches columns by name, so one given by its place gets a name."""
    table = table_settings(config) or Table()
    ids, times = ([f"f{name}" if name.isdecimal() else name for name in table.listed(key)] for key in ("id", "time"))
    taken = "id" in (name.casefold() for name in (*encoding.features, *encoding.targets, *times))
    return replace(table, id=list(ids) or (None if taken else "id"), time=list(times) or None)


def _signature(table: Table, encoding: Encoding) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import ColSpec, Schema

    outputs, sometimes = {"id": "string", "position": "long"}, {"time": "string"} if table.time else {}
    if encoding.vocabulary:
        inputs = [ColSpec("string", "text")]
        outputs |= {"token": "string", "log_probability": "float"}
    else:
        # MLflow's AnyType would suit ids and times better, but with it the server refuses CSV.
        optional = dict.fromkeys([*table.listed("id"), *table.listed("time")], "string")
        optional |= dict.fromkeys(encoding.targets, "string" if encoding.classes else "double")
        inputs = [ColSpec("double", name) for name in encoding.features]
        inputs += [ColSpec(kind, name, False) for name, kind in optional.items() if name not in encoding.features]
        if encoding.classes:
            outputs |= {"label": "string"} | {f"probability_{name}": "float" for name in encoding.classes}
            sometimes |= {"actual": "string"}
        else:
            outputs |= {"target": "string"} | ({"lead": "long"} if encoding.horizon else {}) | {"prediction": "double"}
            sometimes |= {"actual": "double", "score": "double"}
    columns = [ColSpec(kind, name, required=name in outputs) for name, kind in (outputs | sometimes).items()]
    return ModelSignature(Schema(inputs), Schema(columns))


def _example(encoding: Encoding) -> list[dict[str, Any]]:
    """A request that is made of no row of the data: the training means, or the commonest token."""
    if encoding.input_scale:
        return [dict(zip(encoding.features, encoding.input_scale.mean.tolist(), strict=True))] * 2
    assert encoding.vocabulary
    return [{"text": encoding.vocabulary.tokens[0]}]
