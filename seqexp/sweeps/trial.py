"""One point of a sweep, with its whole config."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from seqexp.comparison.groups import stored_values
from seqexp.config.defaults import flatten
from seqexp.config.identity import comparable, identity
from seqexp.config.run_config import Config
from seqexp.config.settings import bare_key, format_settings
from seqexp.sweeps.space import Point
from seqexp.tracking.records import TRIAL_TAG, Record
from seqexp.tracking.run import as_parameters

FORMAT_1_TAG_LENGTH = 20


@dataclass(frozen=True)
class Trial:
    """One run that a sweep asks for."""

    point: Point
    overrides: tuple[str, ...]
    """With these, `train` runs it alone."""
    config: Config
    composed: bytes = field(default=b"", repr=False)
    """The config as Hydra composed it, for its callbacks. Pickled, it takes a fraction of the memory."""

    @cached_property
    def key(self) -> str:
        """The same for the same config and code, however spelled: so a grid that gains an axis knows its trials."""
        values = identity(self.config) | ({"code": self.config.code.digest} if self.config.code.files else {})
        return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]

    @cached_property
    def _parameters(self) -> dict[str, str]:
        return comparable(as_parameters(self.config.parameters()))

    def ran_as(self, record: Record) -> bool:
        """Whether `record` has the config and the code of this trial. `DataVersions` compares the data.

        The tag of seqexp 0.1.0 has 20 digits, and digests the defaults too. Such a run is known by its parameters, and
        by its classes, which are not among those.
        """
        if len(record.tags[TRIAL_TAG]) != FORMAT_1_TAG_LENGTH:
            return record.tags[TRIAL_TAG] == self.key
        theirs = comparable(record.parameters)
        if not record.parameters or any(theirs[key] != self._parameters.get(key) for key in theirs.keys() - {"exp"}):
            return False
        stored, ours = stored_values(record), flatten(self.config.values)
        targets = [key for key in ours if key.endswith("._target_")]
        known = {*theirs, *stored, *targets}
        return known >= identity(self.config).keys() and all(stored.get(key, ours[key]) == ours[key] for key in targets)

    @property
    def settings(self) -> dict[str, Any]:
        """What varies, as values."""
        return {name: self._value(name) for name in map(bare_key, self.point)}

    @property
    def name(self) -> str:
        """The name of its run, as in cell=gru seed=1."""
        return format_settings(self.settings) or self.config.run_name

    def _value(self, name: str) -> Any:
        if name in self.config.choices:
            return self.config.choices[name]
        node: Any = self.config.values
        for part in name.split("."):
            node = node.get(part) if isinstance(node, dict) else None
        return node
