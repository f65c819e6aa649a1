"""What may change when a run is resumed, and what makes it another experiment."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict

from seqexp.config import GROUPS, Config, flatten
from seqexp.data.sources.generator import Generator
from seqexp.errors import UserError
from seqexp.inference.saved import Saved
from seqexp.preparation import Prepared

_FREE = ("trainer.epochs", "trainer.max_steps", "trainer.checkpoint_steps", "trainer.checkpoint_minutes")
_NOT_THE_RUN = ("resume", "trust", "tracking", "hydra")


def resumed_config(saved: Saved, config: Config, typed_keys: Iterable[str]) -> Config:
    """The stored config, with the keys that the user has typed now. `config` holds their values."""
    stored, changes = saved.config, {}
    old, new = flatten(stored.values), flatten(config.values)
    # Data may move: its checksums show whether it is the same.
    places = {f"data.{key}" for key in stored.source.path_keys}
    for key in typed_keys:
        if key.split(".")[0].split("/")[0] in _NOT_THE_RUN:
            continue
        if key in (*GROUPS, "exp"):
            if stored.choices.get(key) != config.choices.get(key):
                raise _another(key, stored.choices.get(key), config.choices.get(key))
        elif key in _FREE or (key in places and not _is_another_function(stored, old.get(key), new.get(key))):
            changes[key] = new.get(key)
        else:
            for name in sorted(name for name in old.keys() | new.keys() if f"{name}.".startswith(f"{key}.")):
                if old.get(name) != new.get(name):
                    raise _another(name, old.get(name), new.get(name))
    keep = {name: getattr(stored.tracking, name) for name in ("experiment", "name", "sweep")}
    if "tracking.figures" not in typed_keys:
        keep["figures"] = stored.tracking.figures
    return stored.changed(changes | {"tracking": asdict(config.tracking) | keep, "trust": config.keys.trust})


def data_is_the_same(saved: Saved, data: Prepared) -> bool:
    """Refuses changed files. A generator that gives other data is let by, and the run is then no longer exact."""
    old, new = saved.manifest.checksums, data.checksums
    changed = [name for name in sorted(old.keys() | new.keys()) if old.get(name) != new.get(name)]
    if changed and not data.dataset.stream:
        raise UserError(
            f"The data has changed since the run began: the checksum differs for {', '.join(changed)} (data.train is "
            f"{saved.config.source.train}). Restore it, or start a new run with init_from={saved.run.id}."
        )
    return not changed


def _is_another_function(stored: Config, old: object, new: object) -> bool:
    """A generator's data may differ from call to call, so only its name tells it from another."""
    return isinstance(stored.source, Generator) and str(old).rpartition(":")[2] != str(new).rpartition(":")[2]


def _another(key: str, old: object, new: object) -> UserError:
    return UserError(
        f"{key}={new} would make this another experiment: the run has {key}={old}. A resumed run may change only "
        f"{', '.join(_FREE)}, and where its data lies. To start from its weights, use init_from= in place of resume=."
    )
