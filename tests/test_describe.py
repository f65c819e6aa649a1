import subprocess
import sys

import numpy as np
import pytest


def test_describe_reports_what_was_read_before_filling_or_scaling(workspace):
    sequences = [np.array([[1, np.nan], [3, np.nan]]), np.empty((0, 2)), np.full((6, 2), [2, np.nan])]
    np.save(workspace.folder / "x.npy", np.fromiter(sequences, object))
    np.save(workspace.folder / "y.npy", ["\x1b[2J", "b", "b"])
    keys = ["data.valid_share=0", "data.test_share=0", "batching.size=1", "batching.window=4"]
    outcome = workspace.command("describe", "data=npy", "data.train=x.npy", "data.labels=y.npy", *keys)
    result = outcome.result
    assert result["splits"] == {"train": {"sequences": 2, "steps": 8, "lengths": {"min": 2, "median": 4, "max": 6}}}
    assert result["features"] == {
        "f0": {"mean": 2, "min": 1, "max": 3, "missing": 0},
        "f1": {"mean": None, "min": None, "max": None, "missing": 8},
    }
    assert {name: layout["share"] for name, layout in result["padding"].items()} == pytest.approx(
        {"lockstep": 4 / 12, "packed": 0, "auto": 0}
    )
    assert "1 empty" in outcome.out and "\x1b" not in outcome.out
    assert "1 of 2" in outcome.err and "batching.window=6" in outcome.err
    assert not workspace.runs()


def test_steps_that_only_warm_the_state_are_counted_once(workspace):
    np.save(workspace.folder / "x.npy", np.arange(100))
    result = workspace.command("describe", "data=npy", "data.train=x.npy").result
    assert [split["steps"] for split in result["splits"].values()] == [80, 10, 10]
    assert result["features"]["f0"]["mean"] == 49.5


def test_text_is_counted_in_tokens_and_a_sources_facts_are_shown(workspace):
    workspace.write("a.txt", "a b c\n" * 50)
    outcome = workspace.command("describe", "data=text", "data.train=a.txt")
    assert sum(split["steps"] for split in outcome.result["splits"].values()) == 200
    assert f"vocabulary: {outcome.result['facts']['vocabulary']}" in outcome.out


def test_describe_reads_a_generator_up_to_max_steps_and_imports_no_tensorflow(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "seqexp.describe", "+exp=stream", "data.max_steps=123"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ["train", "8", "123"] in [line.split()[:3] for line in done.stdout.splitlines()]
    assert "numpy" in done.stderr and "tensorflow" not in done.stderr


@pytest.mark.parametrize(
    ("text", "vocabulary"),
    [
        ('{"id": 1, "text": "a b"}\n' * 30, 2 + 3),
        ('[\n  {\n    "text": "a b"\n  },\n' * 30, None),
        ("[1, 2, 3]\n" * 30, None),
        ('[Enter Hamlet]\n{aside} "a": b\n' * 30, 5 + 2),
    ],
    ids=["lines", "malformed", "lists", "a play"],
)
def test_json_is_never_read_as_plain_text(workspace, text, vocabulary):
    workspace.write("a.txt", text)
    if vocabulary:
        described = workspace.command("describe", "data=text", "data.train=a.txt")
        assert described.result["facts"]["vocabulary"] == vocabulary
    else:
        assert "data.format=text" in workspace.refusal("describe", "data=text", "data.train=a.txt")


LATE = ["data=table", "data.train=late.csv"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ([*LATE, "data.target=new"], '"new"'),
        ([*LATE, "data.target=new", "task=regression"], '"new"'),
        ([*LATE, "data.target=gappy", "task=next_step"], "data.valid"),
        ([*LATE, "data.valid_share=0", "trainer.patience=2"], "trainer.patience"),
        ([*LATE, "model.hidden=1000000"], "model.hidden=1000000"),
        ([*LATE, "block=bidirectional"], "bidirectional"),
        (["+exp=regimes", "batching=contiguous"], "batching=contiguous"),
        (["+exp=stream", "data.max_steps=100", "data.fit_steps=100", "batching=contiguous"], "batching=contiguous"),
    ],
)
def test_describe_foresees_what_train_refuses(workspace, keys, cause):
    rows = (f"{t % 7},{t % 5 if t > 84 else ''},{'' if 70 < t < 95 else t % 3}\n" for t in range(100))
    workspace.write("late.csv", "old,new,gappy\n" + "".join(rows))
    refusal = workspace.refusal("train", *keys).partition("error: ")[2].strip()
    assert cause in refusal
    warning = workspace.command("describe", *keys).result["warnings"][-1]
    assert " ".join(refusal.split())[:70] in " ".join(warning.split())
