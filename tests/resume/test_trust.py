"""A stored run may have been altered. Opening it runs no code that the user has not trusted."""

import json
import sys

import pytest
import yaml

from seqexp.config.composing import compose
from seqexp.config.run_config import Config
from seqexp.experiment.resume import resumed_config
from seqexp.runs.saved import Saved
from seqexp.tracking.settings import TrackingSettings
from tests.resume.runs import TINY


@pytest.fixture
def stored_file(here, stopped):
    """Alter a file of the stopped run, for one test."""
    folder = here.artifacts(stopped.run_id)
    originals = {folder / name: (folder / name).read_text() for name in ("config.yaml", "run.json")}
    yield lambda name: folder / name
    for path, text in originals.items():
        path.write_text(text)


def openings(run_id):
    """Every command that builds a stored run's parts."""
    return [
        ("train", f"resume={run_id}"),
        ("evaluate", f"run={run_id}"),
        ("predict", f"run={run_id}", "input=text.txt", "output=predictions.csv"),
        ("generate", f"run={run_id}", "length=2"),
        ("analyze", f"run={run_id}", "input=text.txt"),
        ("export", f"run={run_id}", "format=saved_model", "output=exported"),
    ]


@pytest.mark.parametrize("group", ["cell", "carry"])
def test_an_altered_stored_config_runs_no_code_in_any_command(here, stopped, stored_file, group):
    import seqexp

    here.write("planted.py", "open('ran', 'w').close()")
    config = yaml.safe_load(stored_file("config.yaml").read_text())
    config[group]["_target_"] = "planted.Thing"
    stored_file("config.yaml").write_text(yaml.safe_dump(config))
    for command in openings(stopped.run_id):
        error = here.refusal(*command)
        assert "planted.Thing" in error and "trust=true" in error
    with pytest.raises(ValueError, match=r"planted\.Thing"):
        seqexp.load(stopped.run_id, tracking_uri=here.uri).predict(["the cat"])
    here.train(*TINY, f"init_from={stopped.run_id}", "trainer.max_steps=1")  # it takes the weights, and builds nothing
    assert "planted" not in sys.modules and not (here.folder / "ran").exists()


def test_a_stored_config_is_never_interpolated_and_its_yaml_builds_no_objects(here, stopped, stored_file):
    path = stored_file("config.yaml")
    path.write_text(path.read_text().replace(str(here.folder), "${oc.env:HOME}"))
    assert "${oc.env:HOME}/text.txt" in here.refusal("evaluate", f"run={stopped.run_id}")
    path.write_text("seed: !!python/object/apply:os.mkdir [made]")
    assert "config.yaml" in here.refusal("evaluate", f"run={stopped.run_id}") and not (here.folder / "made").exists()


def test_a_stored_config_cannot_grant_itself_trust(here, stopped, stored_file):
    path, typed = stored_file("config.yaml"), compose("train", ["resume=last"])
    path.write_text(path.read_text().replace("trust: false", "trust: true"))
    saved = Saved.open(stopped.run_id, TrackingSettings(uri=here.uri))
    assert saved.config.keys.trust
    assert not resumed_config(saved, Config(typed.values, typed.choices), ["resume"]).keys.trust


def test_a_newer_format_is_refused(here, stopped, stored_file):
    path = stored_file("run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    for command in openings(stopped.run_id):
        assert "format 99" in here.refusal(*command)
