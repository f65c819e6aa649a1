"""`train` and `evaluate`, as they are typed, on a real MLflow store."""

import math
import subprocess
import sys

import numpy as np
import pytest
import yaml

from seqexp.config.composing import compose
from seqexp.config.defaults import options
from seqexp.config.run_config import GROUPS, Config

TEXT = "the cat sat\nthe dog ran off\n" * 30 + "the cat ran off\n" * 4
TINY = ("data=text", "data.train=text.txt", "model.hidden=8", "batching.size=2", "batching.window=4", "optim.lr=0.05")
OWN_CELL = """
from dataclasses import dataclass

import tensorflow as tf

from seqexp.nn import Cell
from seqexp.nn import Step
from seqexp.nn import Weight


@dataclass(frozen=True)
class Leaky(Cell):
    leak: float = 0.5
    note: str = ""

    gate_names = ("candidate",)

    def weights(self, inputs):
        size = self.size
        return {"weight_input": Weight((inputs, size)), "bias_input": Weight((size,)), "loop": Weight((size, size))}

    def step(self, projected, state, product):
        candidate = tf.tanh(projected + product("loop", state[0]))
        hidden = self.leak * state[0] + (1 - self.leak) * candidate
        return Step(hidden, (hidden,), {"candidate": candidate})
"""


@pytest.fixture(scope="module")
def here(module_workspace):
    module_workspace.write("text.txt", TEXT)
    return module_workspace


@pytest.fixture(scope="module")
def run(here):
    return here.train(*TINY, "trainer.epochs=7", "carry=stateless", "tracking.figures=true", "hydra.job.chdir=true")


def curve(here, run_id, key):
    return {point.step: point.value for point in here.client.get_metric_history(run_id, key)}


def weights(here, outcome, name="last"):
    with np.load(here.artifacts(outcome.run_id) / "weights" / f"{name}.npz") as file:
        return {key: value.tobytes() for key, value in file.items()}


def test_a_run_learns_and_reports_under_the_promised_names(run):
    metrics = run.metrics
    assert run.result["status"] == "FINISHED"
    assert [metrics[f"{split}/targets"] for split in ("train", "valid", "test")] == [261, 13, 13]  # of 290 tokens
    assert metrics["train/perplexity"] == pytest.approx(math.exp(metrics["train/loss"]))
    assert metrics["train/perplexity"] < 2
    assert metrics["model/parameters"] == 8 * 8 + (16 * 24 + 24) + (8 * 8 + 8)
    assert metrics["test/perplexity_stateful"] != metrics["test/perplexity"]
    assert metrics["speed/targets_per_second"] > 0 and 0 < metrics["gates/layer0/update/mean"] < 1
    assert run.err == "" and "epoch 7/7" in run.out and "seqexp.ui" in run.out


def test_the_store_holds_the_run_where_the_command_was_typed(here, run):
    record = here.client.get_run(run.run_id)
    assert (record.info.run_name, record.info.status) == ("text-gru-stateless", "FINISHED")
    assert record.data.params.items() >= {"cell": "gru", "model.hidden": "8", "optim.lr": "0.05"}.items()
    assert record.data.tags.keys() >= {"command", "version.tensorflow", "data.checksum.train"}
    for key in ("train/perplexity", "train/learning_rate", "train/gradient_norm", "gates/layer0/reset/mean"):
        assert sorted(curve(here, run.run_id, key)) == [*range(5, 231, 5), 231]
    valid = curve(here, run.run_id, "valid/perplexity")
    assert sorted(valid) == list(range(33, 232, 33))
    assert min(valid.values()) == record.data.metrics["best/perplexity"] == run.metrics["valid/perplexity"]
    assert len(list((here.folder / "mlartifacts" / run.run_id).glob("artifacts/images/gates*.png"))) == 1 + 7


def test_evaluate_gives_the_runs_own_scores_from_any_folder(here, run, workspace):
    for split in ("valid", "test"):
        again = workspace.command("evaluate", f"run={run.run_id[:9]}", f"split={split}", f"tracking.uri={here.uri}")
        assert again.metrics[f"{split}/perplexity"] == run.metrics[f"{split}/perplexity"]


def test_evaluate_under_another_policy_or_on_other_data_overwrites_nothing(here, run):
    carried = here.command("evaluate", f"run={run.run_id}", "carry=stateful").metrics
    assert carried["test/perplexity"] == run.metrics["test/perplexity_stateful"]
    here.command("evaluate", f"run={run.run_id}", "carry=stateful")
    assert len(here.client.get_metric_history(run.run_id, "evaluate-carry_stateful/test/loss")) == 1
    here.write("autre é.txt", "the bird sat")
    other = here.command("evaluate", f"run={run.run_id}", "data.test=autre é.txt")
    assert other.metrics["test/targets"] == 3 and "25.00%" in other.out
    assert list(curve(here, run.run_id, "test/perplexity").values()) == [run.metrics["test/perplexity"]]
    assert curve(here, run.run_id, "evaluate-carry_stateful/test/perplexity") == {231: carried["test/perplexity"]}


@pytest.mark.parametrize("cell", ["gru", "lstm", "dynamic_gru_v2"])
@pytest.mark.parametrize("carry", ["stateful", "stateless", "sentence", "random"])
def test_every_cell_trains_under_every_policy(here, cell, carry):
    metrics = here.train(*TINY, "trainer.epochs=2", f"cell={cell}", f"carry={carry}").metrics
    assert metrics["train/perplexity"] < 3  # guessing by the words' counts gives 6.3
    assert ("test/perplexity_stateful" in metrics) == (carry != "stateful")


def test_validation_in_mid_epoch_leaves_the_training_untouched_and_the_seed_decides_the_rest(here):
    keys = (*TINY, "trainer.epochs=1", "model.dropout=0.3")
    plain, watched = here.train(*keys), here.train(*keys, "trainer.validate_steps=5")
    assert sorted(curve(here, watched.run_id, "valid/loss")) == [5, 10, 15, 20, 25, 30, 33]
    assert weights(here, plain) == weights(here, watched) != weights(here, here.train(*keys, "seed=1"))


def test_stalled_validation_lowers_the_learning_rate_and_stops_the_run_with_its_best_weights(here):
    here.write("backwards.txt", " ".join(reversed(TEXT.split()[:13])))
    keys = ("data.valid=backwards.txt", "data.test=backwards.txt", "trainer.validate_steps=10")
    outcome = here.train(*TINY, *keys, "trainer.patience=3", "optim.schedule=plateau")
    valid = curve(here, outcome.run_id, "valid/loss")
    assert max(valid) == min(valid, key=valid.get) + 30
    assert outcome.metrics["test/loss"] == min(valid.values())
    assert curve(here, outcome.run_id, "train/learning_rate") == {10: 0.05, 20: 0.05, 30: 0.05 / 2, 40: 0.05 / 4}
    assert weights(here, outcome, "best") != weights(here, outcome, "last")


def test_fewer_tokens_than_a_window_still_train(here):
    here.write("short.txt", "abcabcabcabc")
    metrics = here.train(*TINY, "data.train=short.txt", "data.level=char", "batching.size=20").metrics
    assert metrics["train/targets"] == 7
    assert metrics["test/bits_per_character"] == pytest.approx(math.log2(metrics["test/perplexity"]))


def test_a_cell_in_the_users_folder_trains_and_conforms_with_a_value_too_long_for_mlflow(here):
    from seqexp.testing import check_cell

    here.write("mine/leaky_cell.py", OWN_CELL)
    here.write("mine/cell/leaky.yaml", f"_target_: leaky_cell.Leaky\nleak: 0.1\nnote: {'x' * 10_000}\n")
    here.write("mine/exp/ptb.yaml", "")
    outcome = here.train(*TINY, "trainer.epochs=2", "cell=leaky", "--config-dir", "mine")
    assert outcome.metrics["train/perplexity"] < 3
    assert "ptb.yaml" in outcome.err
    assert len(yaml.safe_load((here.artifacts(outcome.run_id) / "config.yaml").read_text())["cell"]["note"]) == 10_000
    check_cell(sys.modules["leaky_cell"].Leaky)
    assert "leaky_cell.Leaky" in here.refusal("evaluate", f"run={outcome.run_id}")
    again = here.command("evaluate", f"run={outcome.run_id}", "trust=true")
    assert again.metrics["test/loss"] == outcome.metrics["test/loss"]


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("+model.hiden=3", "model.hidden"),
        ("batching.window=0", "batching.window=0"),
        ("model.dropout=1", "model.dropout=1"),
        ("optim.lr=fast", "optim.lr=fast"),
        ("data.train=absent.txt", "absent.txt"),
        ("data.train=/absent/a.txt", "/absent/a.txt"),
        ("data.train=empty.txt", "empty.txt"),
        ("carry.burn_in=999", "carry.burn_in=999"),
        ("task=forecast", "task=forecast"),
        ("model.hidden=900000", "model.hidden=900000"),
        ("batching.window=9000000000", "batching.window=9000000000"),
        ("cell._target_=os.system", "os.system"),
        ("tracking.uri=file:///old", "file:///old"),
        ("tracking.uri=localhost:5000", "http://"),
        ("tracking.uri=text.txt", "text.txt"),
        ("resume=12e4", "resume=12e4"),
    ],
)
def test_a_mistake_gets_one_short_message_and_leaves_no_run(here, override, named):
    here.write("empty.txt", "")
    before = len(here.runs())
    error = here.refusal("train", *TINY, override)
    assert named in error and error.startswith("error: ") and error.count("\n") == 1
    assert len(here.runs()) == before


def test_an_experiment_without_its_package_line_is_told_so(here):
    here.write("headless/exp/wide.yaml", "# Wide.\n# @package _global_\nmodel: {hidden: 9}\n")
    assert "# @package _global_" in here.refusal("train", "--config-dir=headless", "+exp=wide")


def test_a_mistake_in_the_data_is_reported_before_tensorflow_or_mlflow_is_imported(here):
    command = [sys.executable, "-X", "importtime", "-m", "seqexp", "train", *TINY, "carry.burn_in=999"]
    done = subprocess.run(command, cwd=here.folder, capture_output=True, text=True)
    assert done.returncode == 2 and "burn_in" in done.stderr
    assert " tensorflow\n" not in done.stderr and " mlflow\n" not in done.stderr


def test_with_no_arguments_train_lists_the_experiments_and_groups(capsys):
    from seqexp.train import main

    main([])
    listing = capsys.readouterr().out
    assert "+exp=ptb_fast" in listing and "carry=random|sentence|stateful|stateless" in listing


@pytest.mark.parametrize("exp", options("exp"))
def test_each_group_can_be_switched_under_each_experiment(exp):
    for turn in range(4):
        chosen = {group: options(group)[(turn * 3 + len(exp)) % len(options(group))] for group in GROUPS}
        switches = [f"{group}={name}" for group, name in chosen.items()]
        invocation = compose("train", [f"+exp={exp}", "model.cells=null", *switches])  # a list of cells refuses cell=
        config = Config(invocation.values, invocation.choices).check()
        names_numbers = config.values["data"].get("target") and chosen["head"] not in ("classes", "labels")
        if chosen["task"] == "auto" and names_numbers:
            chosen["task"] = "forecast"
        assert config.cell(7).size == 7 and config.choices.items() >= chosen.items()
