"""Write a run's config, manifest, weights and checkpoints."""

import json
from dataclasses import asdict, replace

import yaml

from seqexp.base.environment_text import interpolations_in, map_text
from seqexp.config.run_config import Config
from seqexp.runs.code import write_code
from seqexp.runs.format import CHECKPOINTS, CONFIG, FORMAT, MANIFEST, Manifest
from seqexp.tracking.run import Run
from seqexp.training.checkpoint import Arrays, Checkpoint, write_arrays

KEPT_CHECKPOINTS = 2


def write_description(run: Run, config: Config, manifest: Manifest) -> None:
    """Store the run's code, its config and, last, its manifest."""
    values, code = config.to_store(), write_code(run, config.code, manifest.code)
    manifest = replace(manifest, format=FORMAT, code=code, environment=interpolations_in(values))
    run.write_text(CONFIG, yaml.safe_dump(map_text(values, str), sort_keys=False, allow_unicode=True))
    run.write_text(MANIFEST, json.dumps(asdict(manifest)))


def write_weights(run: Run, name: str, weights: Arrays) -> None:
    """Store `weights` as the artifact `name`."""
    with run.writing(name) as file:
        write_arrays(file, weights)


def write_checkpoint(run: Run, checkpoint: Checkpoint, step: int, kept: list[str]) -> list[str]:
    """Write it, and drop the oldest of `kept`. Returns the checkpoints that the run has now."""
    name = _checkpoint_name(step)
    with run.writing(name) as file:
        checkpoint.write(file)
    # To fall back on that of step 0 would save no training.
    trained = [other for other in kept if other not in (name, _checkpoint_name(0))]
    latest = [*trained, name][-KEPT_CHECKPOINTS:]
    for old in kept:
        if old not in latest:
            run.remove(old)
    return latest


def _checkpoint_name(step: int) -> str:
    return f"{CHECKPOINTS}/step-{step:09d}.npz"
