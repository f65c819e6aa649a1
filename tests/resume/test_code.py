"""A run keeps the user's code, and means what it meant whatever becomes of their files."""

import contextlib
import json
import shlex
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import seqexp
from tests.resume.runs import TEXT

CELL = """
from dataclasses import dataclass

import tensorflow as tf

from seqexp.nn import Cell, Step, Weight

if __name__ == "__main__":
    import unused


@dataclass(frozen=True)
class Leaky(Cell):
    leak: float = 0.5
    gain: float = 1.0

    def weights(self, inputs):
        shapes = {"weight_input": (inputs, self.size), "bias_input": (self.size,), "own": (self.size, self.size)}
        return {name: Weight(shape) for name, shape in shapes.items()}

    def step(self, projected, state, product):
        from shapes.curve import squash

        hidden = self.leak * state[0] + self.gain * squash(projected + product("own", state[0]))
        return Step(hidden, (hidden,), {})
"""
CURVE = "import tensorflow as tf\n\nSCALE = {}\n\n\ndef squash(x):\n    return SCALE * tf.tanh(x)\n"
SMALL = ("model.hidden=4", "batching.size=2", "batching.window=4", "trainer.max_steps=4")
OWN = ("--config-dir", "mine", "cell=leaky", "data=text", "data.train=text.txt", *SMALL)


@pytest.fixture
def lab(workspace):
    workspace.write("text.txt", TEXT)
    workspace.write("mine/leaky.py", CELL)
    workspace.write("mine/shapes/__init__.py", "")
    workspace.write("mine/shapes/curve.py", CURVE.format(1))
    workspace.write("mine/unused.py", "KEY = 'never stored'")
    workspace.write("mine/cell/leaky.yaml", "_target_: leaky.Leaky\nleak: 0.5\n")
    return workspace


def edit(lab):
    lab.write("mine/shapes/curve.py", CURVE.format(3))


def loss(outcome):
    return outcome.metrics["test/loss"]


def tags(space, outcome):
    return space.client.get_run(outcome.run_id).data.tags


def by_its_command(space, outcome):
    words = shlex.split(tags(space, outcome)["command"])
    assert words[:3] == ["python", "-m", "seqexp.train"]
    return space.command("train", *(word for word in words[3:] if not word.startswith("hydra.")))


def test_an_old_run_keeps_its_score_beside_an_edited_one_and_after_its_folder_is_gone(lab, monkeypatch):
    import mlflow

    old = lab.train(*OWN, "cell.gain=2")  # a field that its YAML leaves out
    stored = lab.artifacts(old.run_id) / "code"
    assert sorted(path.relative_to(stored).as_posix() for path in stored.rglob("*.*")) == [
        *("leaky.py", "shapes/__init__.py", "shapes/curve.py")
    ]
    assert lab.client.get_run(old.run_id).data.params["cell.gain"] == "2"
    early = seqexp.load(old.run_id, lab.uri, trust=True)  # it imports the curve only when it first predicts
    edit(lab)
    new = by_its_command(lab, old)
    assert loss(new) != loss(old)
    again = lab.command("evaluate", f"run={old.run_id}", "trust=true")
    assert loss(again) == loss(old) and "curve.py" in again.err

    shutil.rmtree(lab.folder / "mine")
    for outcome, model, scale in [(new, seqexp.load(new.run_id, lab.uri, trust=True), 3), (old, early, 1)]:
        with np.load(lab.artifacts(outcome.run_id) / "weights/best.npz") as weights:
            start = weights["embedding"][model.encoding.vocabulary.end_of_sentence]
            first = 2 * scale * np.tanh(start @ weights["layer0/weight_input"] + weights["layer0/bias_input"])
        np.testing.assert_allclose(model.activations(["the cat"])[0]["layer0/hidden"][0], first, atol=1e-5)

    assert "trust=true" in lab.refusal("train", f"rerun={old.run_id}")
    repeat = lab.command("train", f"rerun={old.run_id}", "trust=true")
    assert repeat.run_id != old.run_id and loss(repeat) == loss(old) and tags(lab, repeat)["rerun"] == old.run_id
    lab.command("export", f"run={old.run_id}", "trust=true", "format=saved_model", "output=served")

    copy = shutil.copytree(lab.artifacts(old.run_id) / "model", lab.folder / "elsewhere")
    with pytest.raises(ValueError, match="SEQEXP_TRUST"):
        mlflow.pyfunc.load_model(str(copy))
    monkeypatch.setenv("SEQEXP_TRUST", "true")
    served = mlflow.pyfunc.load_model(str(copy)).predict(pd.DataFrame({"text": ["the cat"]}))
    expected = early.predict_table(["the cat"]).select_dtypes(float)
    assert expected.size and np.array_equal(served[expected.columns], expected)

    (stored / "leaky.py").write_text(CELL + "open('ran', 'w')")
    assert "code/leaky.py" in lab.refusal("evaluate", f"run={old.run_id}", "trust=true")
    assert not (lab.folder / "ran").exists()


def test_a_sweep_trains_anew_after_an_edit_and_keeps_the_two_codes_apart(lab, during_step):
    def sweep():
        outcome = lab.train("-m", *OWN, "seed=0,1", "tracking.sweep=s")
        return [(trial["run_id"], trial["score"]) for trial in outcome.result["trials"]]

    during_step[2] = lambda: edit(lab)  # the second trial still has the code that the sweep began with
    first = sweep()
    assert (lab.artifacts(first[1][0]) / "code/shapes/curve.py").read_text() == CURVE.format(1)
    scored = lab.command("evaluate", f"run={first[1][0]}", "split=valid", "trust=true")
    assert scored.metrics["valid/perplexity"] == first[1][1]
    second = sweep()
    assert not np.intersect1d(first, second).size
    groups = lab.command("compare", "sweep=s").result["groups"]
    assert [(list(group["settings"]), len(group["runs"])) for group in groups] == [(["code"], 2)] * 2
    lab.write("mine/shapes/curve.py", CURVE.format(1).replace("\n", "\r\n"))
    assert sweep() == first


def test_a_run_and_a_trial_that_stored_no_code_use_the_users_files_and_say_so(lab):
    command = ("-m", *OWN, "tracking.sweep=old")
    (trial,) = lab.train(*command).result["trials"]
    manifest = lab.artifacts(trial["run_id"]) / "run.json"
    manifest.write_text(json.dumps({k: v for k, v in json.loads(manifest.read_text()).items() if k != "code"}))
    with contextlib.closing(sqlite3.connect(lab.folder / "mlflow.db")) as store, store:
        store.execute("UPDATE tags SET value = substr(run_uuid, 1, 20) WHERE key = 'seqexp.trial'")
        store.execute("DELETE FROM params WHERE key = 'code'")
    again = lab.train(*command)
    assert again.result["trials"] == [trial] and "tracking.sweep" in again.err
    scored = lab.command("evaluate", "run=last", "split=valid", "trust=true")
    assert scored.metrics["valid/perplexity"] == trial["score"] and "leaky.py" in scored.err


WAVES = """
import os, sys
import numpy as np

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
from pitch import PITCH

def waves(seed):
    return [np.sin(PITCH * np.arange(40) + shift) for shift in np.random.default_rng(seed).random(4)]
"""


def test_a_run_resumes_with_its_stored_generator_unless_the_edited_one_is_asked_for(workspace, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    workspace.write("sim/waves.py", WAVES)
    workspace.write("sim/lib/pitch.py", "PITCH = 0.3\n")
    keys = ("data=generator", *(f"data.{split}=sim/waves.py:waves" for split in ("train", "test")), *SMALL)
    straight, run_id = workspace.train(*keys, "trainer.max_steps=6"), workspace.train(*keys).run_id
    workspace.write("sim/lib/pitch.py", "PITCH = 0.9\n")
    resume = (f"resume={run_id}", "trust=true")
    resumed = workspace.command("train", *resume, "trainer.max_steps=6")
    assert loss(resumed) == loss(straight) and "edited=true" in resumed.err

    workspace.write("other/waves.py", "def waves():\n    return [range(40)]\n")
    assert "edited=true" in workspace.refusal("train", *resume, "data.train=other/waves.py:waves")
    edited = workspace.command("train", *resume, "trainer.max_steps=8", "edited=true")
    assert tags(workspace, edited)["exact"] == "false"
    shutil.rmtree(workspace.folder / "sim")
    assert loss(workspace.command("evaluate", f"run={run_id}", "trust=true")) == loss(edited) != loss(straight)
    assert loss(workspace.train(f"rerun={straight.run_id}", "trust=true")) == loss(straight)


def test_a_search_starts_afresh_after_an_edit_to_a_source_that_shares_a_module_with_other_parts(workspace):
    parts = """
from dataclasses import dataclass
import numpy as np
from seqexp.data import Dataset, Sequence, Source
from seqexp.data.carry import Stateful
from seqexp.data.splits import hold_out

@dataclass(frozen=True, kw_only=True)
class Ramps(Source):
    def read(self, task):
        ramps = [Sequence(str(n), np.arange(9.0)[:, None] ** %s + n) for n in range(10)]
        return Dataset(**hold_out(self, {"train": ramps}), features=("height",))

class Kept(Stateful):
    pass
"""
    workspace.write("mine/data/ramps.yaml", "_target_: ramps.Ramps\n")
    workspace.write("mine/carry/kept.yaml", "_target_: ramps.Kept\n")
    search = ("-m", "--config-dir=mine", "data=ramps", "carry=kept", "data.valid_share=0.3", *SMALL, "search.trials=1")
    found = []
    for power in (1, 2):
        workspace.write("mine/ramps.py", parts % power)
        found += workspace.train(*search, "optim.lr=interval(0.01,0.1)", "tracking.sweep=s").result["trials"]
    assert len(found) == 2 and found[0]["settings"] == found[1]["settings"] and found[0]["score"] != found[1]["score"]


def test_a_trial_is_repeated_by_its_command_by_rerun_and_from_its_config_and_stays_alone_in_its_sweep(workspace):
    workspace.write("a b.txt", TEXT)
    keys = ("data=text", "data.train=a b.txt", "cell=lstm", *SMALL, "tracking.figures=false")
    (trial,) = workspace.train("-m", *keys, "seed=3", "tracking.sweep=s").result["trials"]
    folder = workspace.artifacts(trial["run_id"]).relative_to(workspace.folder)
    from_file = workspace.command("train", "--config-path", folder, "--config-name", "config")
    assert from_file.metrics["valid/perplexity"] == trial["score"]
    assert tags(workspace, from_file)["mlflow.runName"] == "text-lstm-stateful"
    latest = by_its_command(workspace, from_file)
    assert loss(latest) == loss(from_file)
    changed = workspace.command("train", "rerun=last", "cell=gru", "data.valid_share=0.2")
    plain = workspace.train(*keys, "seed=3", "cell=gru", "data.valid_share=0.2")
    assert loss(changed) == loss(plain) != loss(from_file)
    assert latest.run_id in changed.out and "exactly" not in changed.out
    again = workspace.train(f"rerun={trial['run_id']}")  # `last` is another run by now
    assert loss(again) == loss(from_file) and f"{trial['run_id']} exactly" in again.out
    assert loss(by_its_command(workspace, changed)) == loss(changed)
    assert [run.info.run_id for run in workspace.runs() if "sweep" in run.data.tags] == [trial["run_id"]]
    assert "cell.forget" in workspace.refusal("train", "rerun=last", "cell.forget=1")


def test_a_rerun_of_several_epochs_is_called_exact(workspace):
    workspace.write("text.txt", TEXT)
    first = workspace.train("data=text", "data.train=text.txt", *SMALL[:3], "trainer.epochs=2")
    assert f"{first.run_id} exactly" in workspace.train("rerun=last").out


@pytest.mark.parametrize("secret", ["", 'DB_PASSWORD = "hunter2"\n'], ids=["plain", "once_with_a_password"])
def test_uncommitted_changes_to_code_are_recorded_and_of_other_files_only_the_names(lab, secret):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], cwd=lab.folder, check=True)

    lab.write(".env", "TOKEN=old")
    lab.write("mine/shapes/curve.py", CURVE.format(1) + secret)
    for words in (("init", "-q"), ("add", "mine", ".env", "text.txt"), ("commit", "-qm", "first")):
        git(*words)
    edit(lab)
    lab.write(".env", "TOKEN=s3cret")
    lab.write("text.txt", TEXT + "private words\n")
    lab.write("mine/unused.py", "KEY = 'still never stored'")
    outcome = lab.train(*OWN)
    patch = (lab.artifacts(outcome.run_id) / "uncommitted.patch").read_text().split("\n# /")[0]
    assert ("-SCALE = 1\n+SCALE = 3" in patch) == (not secret)
    assert all(f"#  M {name}" in patch for name in (".env", "text.txt", "mine/shapes/curve.py"))
    assert not any(secret in patch for secret in ("hunter2", "s3cret", "private words", "never stored"))
    assert tags(lab, outcome)["mlflow.source.git.dirty"] == "true"


def test_ones_own_classification_of_text_is_refused(lab):
    lab.write(
        "mine/mood.py", "from seqexp.tasks import Classification\nclass Mood(Classification):\n    name = 'mood'\n"
    )
    lab.write("mine/task/mood.yaml", "_target_: mood.Mood\n")
    assert "task=mood" in lab.refusal("train", *OWN, "task=mood")
