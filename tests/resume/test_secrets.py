"""A key in the environment or in the user's code reaches their code, and never the store."""

import hashlib
import json
import shutil
import subprocess

import pandas as pd
import pytest
import yaml

from seqexp.config.composing import compose
from seqexp.config.run_config import Config
from seqexp.sweeps.trial import Trial
from tests.resume.runs import TEXT
from tests.resume.test_code import CELL, CURVE, SMALL

IN_VARIABLE, IN_IGNORED, IN_TRACKED = "made-up-7f3a9c01", "made-up-52be88d4", "made-up-c610e7aa"
FEED = f"""
import hashlib

import numpy as np

import login


def sequences(key, seed, fail=False):
    assert hashlib.sha256(key.encode()).hexdigest() == "{hashlib.sha256(f"Bearer {IN_VARIABLE}".encode()).hexdigest()}"
    if fail:
        raise OSError(f"401 for {{key.split()[1]}} and {{login.TOKEN}}")
    for _ in range(4):
        yield np.random.default_rng(seed).normal(size=(12, 1))
"""
ARGS = "data.args={key:'Bearer ${oc.env:API_KEY}'}"
DATA = ("data=generator", "data.train=feed:sequences", "data.valid=feed:sequences", "data.fit_steps=20")
RUN = ("--config-dir", "mine", "cell=leaky", *DATA, *SMALL, "trainer.scan=xla")


def git(space, *words):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], cwd=space.folder, check=True)


def leaks(space, *secrets):
    """The files that hold one: the database, the artifacts and the commands' output folders."""
    files = [path for path in space.folder.rglob("*") if path.is_file()]
    written = [path for path in files if path.relative_to(space.folder).parts[0] not in ("mine", ".git")]
    assert any(path.name == "config.yaml" for path in written) and space.folder / "mlflow.db" in written
    return [(path, secret) for path in written for secret in secrets if secret.encode() in path.read_bytes()]


@pytest.fixture
def lab(workspace, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("API_KEY", IN_VARIABLE)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("author")))
    workspace.write(".gitignore", "curve.py\n")
    workspace.write("mine/leaky.py", CELL)
    workspace.write("mine/cell/leaky.yaml", "_target_: leaky.Leaky\nleak: 0.5\n")
    workspace.write("mine/shapes/__init__.py", "")
    workspace.write("mine/shapes/curve.py", CURVE.format(1) + f"WORD = '{IN_IGNORED}'\n")
    workspace.write("mine/feed.py", FEED)
    workspace.write("mine/login.py", "")
    for words in (("init", "-q"), ("add", "mine"), ("commit", "-qm", "first")):
        git(workspace, *words)
    workspace.write("mine/login.py", f'TOKEN = "{IN_TRACKED}"\n')
    return workspace


def test_no_key_reaches_the_store_and_the_run_works_on_its_authors_machine(lab, monkeypatch):
    import mlflow

    first = lab.train(*RUN, ARGS)
    lab.train(f"resume={first.run_id}", "trust=true", "trainer.max_steps=6")
    failed = lab.train(*RUN, ARGS.replace("{key:", "{fail:true,key:"), status=1)
    assert "401" in lab.client.get_run(failed.run_id).data.tags["error"]
    sweep = lab.train("-m", *RUN, ARGS, "seed=0,1")
    assert [trial["status"] for trial in sweep.result["trials"]] == ["FINISHED"] * 2
    assert not leaks(lab, IN_VARIABLE, IN_IGNORED, IN_TRACKED)
    assert lab.client.get_run(first.run_id).data.params["data.args.key"] == "Bearer ${oc.env:API_KEY}"
    winner = yaml.safe_load((sweep.folder / "exp/winner.yaml").read_text())
    assert winner["data"]["args"] == {"key": "Bearer ${oc.env:API_KEY}"}

    shutil.rmtree(lab.folder / "mine")
    trial = sweep.result["trials"][0]["run_id"]
    again = lab.train(f"rerun={trial}", "trust=true")
    assert again.metrics["valid/loss"] == first.metrics["valid/loss"]
    assert not leaks(lab, IN_VARIABLE, IN_IGNORED, IN_TRACKED)
    monkeypatch.delenv("API_KEY")
    assert "API_KEY" in lab.refusal("evaluate", f"run={trial}", "trust=true", "split=valid")
    monkeypatch.setenv("SEQEXP_TRUST", "true")
    served = mlflow.pyfunc.load_model(str(lab.artifacts(trial) / "model"))
    example = json.loads((lab.artifacts(trial) / "model/serving_input_example.json").read_text())
    assert len(served.predict(pd.DataFrame(example["dataframe_records"]))) == 2


def test_a_key_that_was_once_committed_reaches_neither_the_stored_code_nor_the_patch(lab):
    keys = {name: f"madeup{name}7Qx2Lk9Zp4Vb" for name in ("removed", "ignored", "moved")}
    lab.write("mine/login.py", "import removed, ignored, moved\n")
    for name in ("removed", "ignored"):
        lab.write(f"mine/{name}.py", f"PAIR = ('ada', '{keys[name]}')\n")
    lab.write("mine/moved.py", f'API_TOKEN = (\n    "{keys["moved"]}"\n)\n')
    git(lab, "add", "mine")
    git(lab, "commit", "-qm", "second")
    lab.write(".gitignore", "curve.py\nremoved.py\nignored.py\n")
    git(lab, "rm", "-q", "--cached", "mine/removed.py")
    lab.write("mine/moved.py", "import os\nAPI_TOKEN = os.environ.get('API_TOKEN')\n")
    run = lab.train(*RUN, ARGS)
    assert "mine/moved.py" in (lab.artifacts(run.run_id) / "uncommitted.patch").read_text()
    assert "moved" in json.loads((lab.artifacts(run.run_id) / "run.json").read_text())["code"]
    assert not leaks(lab, *keys.values())


def test_a_colleague_is_told_which_module_to_get_and_needs_that_very_file(lab, monkeypatch, tmp_path_factory):
    run = lab.train(*RUN, ARGS)
    source = (lab.folder / "mine/login.py").read_bytes()
    digest = hashlib.sha256(source).hexdigest()
    assert "login.py" in run.err and digest in (lab.artifacts(run.run_id) / "code/login.py.txt").read_text()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("colleague")))
    lab.write("mine/login.py", 'TOKEN = "one-of-their-own"\n')
    evaluate = ("evaluate", f"run={run.run_id}", "trust=true", "split=valid")
    for command in (evaluate, ("train", f"resume={run.run_id}", "trust=true")):
        error = lab.refusal(*command)
        assert "login.py" in error and digest in error
    lab.train(f"rerun={run.run_id}", "trust=true", "edited=true")
    lab.write("login.py", source)
    assert lab.command(*evaluate).metrics["valid/loss"] == pytest.approx(run.metrics["valid/loss"], rel=1e-5)


def test_only_trust_reads_a_variable_and_a_path_or_a_number_is_stored_as_it_is(workspace, monkeypatch):
    workspace.write("text.txt", TEXT)
    workspace.write("table.csv", "a,b\n" + "".join(f"{n % 7},{n % 3}\n" for n in range(80)))
    for name, value in {"FOLDER": str(workspace.folder), "SIZE": "2", "LEVEL": "char", "MARK": IN_VARIABLE}.items():
        monkeypatch.setenv(name, value)
    sizes = (*SMALL, "batching.size=${oc.env:SIZE}")
    plain = workspace.train("data=text", "data.train='${oc.env:FOLDER}/text.txt'", "data.level=${oc.env:LEVEL}", *sizes)
    named = workspace.train("data=table", "data.train=table.csv", "data.missing=['${oc.env:MARK}']", *SMALL)
    assert not leaks(workspace, IN_VARIABLE)
    error = workspace.refusal("evaluate", f"run={named.run_id}")
    assert "MARK" in error and "trust=true" in error
    workspace.command("evaluate", f"run={named.run_id}", "trust=true")
    for name in ("FOLDER", "SIZE", "LEVEL"):
        monkeypatch.delenv(name)
    scored = workspace.command("evaluate", f"run={plain.run_id}")
    assert scored.metrics["test/loss"] == pytest.approx(plain.metrics["test/loss"], rel=1e-5)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("{a:'${oc.env:API_KEY}',b:'x-${data.args.a}-${seed}'}", {"a": IN_VARIABLE, "b": f"x-{IN_VARIABLE}-0"}),
        (r"{a:['\${b} ${oc.env:API_KEY}','${oc.env:UNSET,c}']}", {"a": [f"${{b}} {IN_VARIABLE}", "c"]}),
        ("'${oc.decode:${oc.env:ALL}}'", {"a": IN_VARIABLE, "n": 3}),
    ],
)
def test_a_variable_is_stored_by_name_however_a_key_refers_to_it(monkeypatch, written, value):
    from omegaconf import OmegaConf

    from seqexp.config.composing import compose

    monkeypatch.setenv("API_KEY", IN_VARIABLE)
    monkeypatch.setenv("ALL", f"{{a:{IN_VARIABLE},n:3}}")
    composed = compose("train", [*DATA, f"data.args={written}"])
    config = Config(composed.values, composed.choices)
    stored = json.dumps(config.to_store()["data"])
    assert config.source.args == value and IN_VARIABLE not in stored
    assert OmegaConf.to_container(OmegaConf.create(json.loads(stored)), resolve=True)["args"] == value


def test_another_value_of_a_variable_makes_another_trial(monkeypatch):
    def trial_key(value):
        monkeypatch.setenv("API_KEY", value)
        invocation = compose("train", ["data=springs", ARGS])
        return Trial({}, (), Config(invocation.values, invocation.choices)).key

    assert trial_key("first-value") == trial_key("first-value") != trial_key("other-value")


def test_a_sweep_refuses_a_variables_text_among_the_values_that_name_its_trials(lab, monkeypatch):
    monkeypatch.setenv("SHARE", "0.2")
    space = "space:\n  data.valid_share: ${oc.env:SHARE}\n  data.args.key: ${oc.env:API_KEY}\n"
    lab.write("mine/search/keyed.yaml", space)
    error = lab.refusal("train", "-m", *RUN, "+search=keyed")
    assert "data.args.key" in error and "API_KEY" in error and not lab.runs()
