"""Read an encoding back from a run."""

from typing import Any

import numpy as np

from seqexp.data.encoding import Encoding
from seqexp.data.encoding_kinds import ClassEncoding, ForecastEncoding, LabelEncoding, NumberEncoding, TextEncoding
from seqexp.data.scaling import Scale
from seqexp.data.vocabulary import Vocabulary
from seqexp.tasks.forecast.task import SeriesEncoding


def read_encoding(record: dict[str, Any]) -> Encoding:
    """The encoding that `to_json` wrote. Its kind shows in the fields that it fills."""
    values: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in record.items()}
    for key in ("input_scale", "target_scale"):
        values[key] = record[key] and Scale(np.array(record[key]["mean"]), np.array(record[key]["deviation"]))
    values["categories"] = {name: tuple(levels) for name, levels in record.get("categories", {}).items()}
    if words := record["vocabulary"]:
        values["vocabulary"] = Vocabulary(tuple(words["tokens"]), words["level"])
        return TextEncoding(**values)
    if record["horizon"]:
        return (SeriesEncoding if "context" in record else ForecastEncoding)(**values)
    if record["target_scale"]:
        return NumberEncoding(**values)
    return (ClassEncoding if record["classes"] else LabelEncoding)(**values)
