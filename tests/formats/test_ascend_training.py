"""The training script under today's TensorFlow. tests/lab/test_ascend.py has it under the vendor's."""

import json
import runpy
import shutil
import sys

import numpy as np
import pytest

from seqexp.training.checkpoint import read_arrays
from tests.formats.further_training import CASES, SMALL, further, write_data

OWN_OPTIM = """
from seqexp.training.optim import SGD

class Halved(SGD):
    def direction(self, gradient, slots, updates):
        return gradient / 2, slots
"""


def run_script(folder, *arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:
        patch.setattr(sys, "argv", ["train_on_ascend.py", *arguments])
        patch.syspath_prepend(folder)
        runpy.run_path(str(folder / "train_on_ascend.py"), run_name="__main__")
    return ending.value.code


@pytest.fixture(scope="module")
def text(module_workspace):
    found = further(module_workspace, "text")
    assert run_script(found.folder, "--plain") == 0
    return found


@pytest.fixture
def copied(text, tmp_path):
    return shutil.copytree(text.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("trained.npz"))


@pytest.mark.parametrize("case", ["classes", "labels", "mse", "mae"])
def test_the_script_takes_seqexps_steps_under_each_head(module_workspace, case):
    found = further(module_workspace, case)
    assert run_script(found.folder, "--plain") == 0
    found.assert_followed_by(found.folder / "trained.npz")
    assert (0 in found.losses) == (case == "classes")


def test_the_whole_model_comes_back_with_its_vocabulary(module_workspace, text):
    module_workspace.write("other.txt", "a a a on\nsat a on\n" * 20)  # of its own, it would give other ids
    keys = [*text.keys, "data.train=other.txt", "trainer.max_steps=1", "optim.lr=1e-9"]
    back = module_workspace.train(*keys, "init_from=text/trained.npz")
    files = [module_workspace.artifacts(run_id) for run_id in (text.run_id, back.run_id)]
    weights = read_arrays(files[1] / "weights/best.npz")
    assert weights.keys() == text.weights.keys() and "embedding" not in back.err
    for name, expected in text.weights.items():
        np.testing.assert_allclose(weights[name], expected, atol=1e-4, err_msg=name)
    before, after = (json.loads((folder / "run.json").read_text())["encoding"] for folder in files)
    assert before["vocabulary"] == after["vocabulary"]
    assert "trained.npz" in module_workspace.refusal("train", *keys, "init_from=text")


def test_the_script_overwrites_nothing_and_says_that_it_lacks_the_adapter(text, copied, capsys):
    before = (text.folder / "trained.npz").read_bytes()
    assert run_script(text.folder, "--plain") == 2 and "--output" in capsys.readouterr().err
    assert (text.folder / "trained.npz").read_bytes() == before
    assert run_script(copied) == 2 and not (copied / "trained.npz").exists()
    said = capsys.readouterr()
    assert "--plain" in said.err and "has not run on an NPU" in said.out


def test_the_script_notices_that_it_strays_from_seqexp(copied, capsys):
    np.load(copied / "windows.npy", mmap_mode="r+")["resets"][1:] = False
    assert run_script(copied, "--plain") == 1 and "BEYOND" in capsys.readouterr().out


def test_after_divergence_the_last_finite_weights_stay(copied, capsys):
    np.load(copied / "windows.npy", mmap_mode="r+")["rate"][4] = np.inf
    assert run_script(copied, "--plain") == 1 and "step 6" in capsys.readouterr().err
    assert np.isfinite(np.load(copied / "trained.npz")["embedding"]).all()


def test_an_export_holds_data_only_if_it_is_asked_to(module_workspace, text, copied):
    module_workspace.command("export", f"run={text.run_id}", "format=ascend", f"output={copied}")
    assert {path.name for path in copied.glob("*.*")} == {"model.json", "run_on_ascend.py", "sample.npz", "weights.npz"}
    assert "format=ascend" in module_workspace.refusal("export", f"run={text.run_id}", "train_steps=5")


@pytest.mark.parametrize(
    ("case", "keys", "named"),
    [
        ("text", "optim.schedule=plateau optim.average=0.9 trainer.accumulate=2 model.sampled_words=4", None),
        ("classes", "head.smoothing=0.1 batching.stride=4 optim.frozen=[head] optim.groups={layer0:{lr:2}}", None),
        ("mse", "optim=sgd optim._target_=halved.Halved", ["halved.Halved"]),
        ("mse", "head=quantiles", ["head=quantiles"]),
        ("mse", "block=residual", ["block=residual"]),
    ],
)
def test_what_the_script_cannot_follow_is_refused_by_name(workspace, case, keys, named):
    write_data(workspace)
    workspace.write("halved.py", OWN_OPTIM)
    workspace.train(*SMALL, *CASES[case].split(), *keys.split(), "trainer.max_steps=1")
    said = workspace.refusal("export", "run=last", "format=ascend", "train_steps=5", "output=npu", "trust=true")
    assert all(name in said for name in named or [key.partition("=")[0] for key in keys.split()]), said
    assert not (workspace.folder / "npu").exists()
