"""A resumed run is the same run, and what would make it another is refused."""

import signal

import numpy as np
import pytest

from tests.resume.runs import TEXT, TINY, checkpoints, essence, status, without_curves

GENERATORS = """
import numpy as np

calls = []

def repeatable(seed):
    rng = np.random.default_rng(seed)
    return [iter(rng.standard_normal(30)) for _ in range(6)]

def forgetful():
    calls.append(1)
    return repeatable(len(calls))
"""


def test_ctrl_c_and_sigterm_kill_the_run_at_a_checkpoint_from_which_it_goes_on_exactly(here, straight, during_step):
    during_step[47] = lambda: signal.raise_signal(signal.SIGINT)
    during_step[99] = lambda: signal.raise_signal(signal.SIGTERM)  # an epoch's last step
    first = here.train(*TINY, status=130)
    assert status(here, first) == "KILLED" and f"python -m seqexp.train resume={first.run_id}" in first.err
    assert [path.name for path in checkpoints(here, first)] == ["step-000000040.npz", "step-000000047.npz"]
    assert status(here, here.command("train", "resume=last", status=143)) == "KILLED"
    last = here.train(*TINY, "resume=last")  # the whole command may be typed again
    assert last.run_id == first.run_id and last.err == ""
    assert essence(here, last) == straight


def test_a_second_ctrl_c_quits_at_once_and_saves_nothing(here, during_step):
    during_step[15] = lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]
    outcome = here.train(*TINY, status=130)
    assert (status(here, outcome), checkpoints(here, outcome)[-1].name) == ("KILLED", "step-000000010.npz")


def test_a_finished_run_is_extended_as_if_it_had_never_stopped(here, straight):
    run_id = here.train(*TINY, "trainer.max_steps=10").run_id
    assert "10 steps" in here.refusal("train", f"resume={run_id}", "trainer.max_steps=5")
    extended = here.command("train", f"resume={run_id}", "trainer.max_steps=null")
    found = essence(here, extended)
    assert without_curves(found) == without_curves(straight)
    assert found["curve valid/loss"][1:] == straight["curve valid/loss"]
    assert essence(here, here.command("train", f"resume={run_id}")) == found  # nothing is left to do, or to log twice


@pytest.mark.parametrize("change", ["cell=lstm", "optim.lr=0.1", "seed=1", "+exp=smoke", "batching.window=5"])
def test_a_change_that_makes_another_experiment_is_refused_by_name(here, stopped, change):
    error = here.refusal("train", f"resume={stopped.run_id}", change)
    assert change.lstrip("+") in error and "init_from" in error
    assert status(here, stopped) == "FINISHED"


def test_changed_data_is_refused_and_moved_data_is_not(here):
    path = here.write("moving.txt", TEXT)
    run_id = here.train(*TINY, "data.train=moving.txt", "trainer.max_steps=2").run_id
    path.write_text(TEXT.replace("dog", "cat", 1))
    assert "moving.txt" in here.refusal("train", f"resume={run_id}")
    assert here.command("train", f"resume={run_id}", "data.train=text.txt").result["status"] == "FINISHED"


def test_a_run_with_label_files_resumes_by_the_same_command_or_by_naming_where_they_moved(here):
    np.save(here.folder / "x.npy", np.arange(60.0).reshape(20, 3, 1))
    np.save(here.folder / "y.npy", np.arange(20) % 2)
    keys = ("data=npy", "data.train=x.npy", "data.labels=y.npy", *TINY[2:6], "trainer.epochs=1")
    first = here.train(*keys)
    again = here.train(*keys, "resume=last", "trainer.max_steps=999")
    assert again.run_id == first.run_id and "trainer.epochs=1" in again.err
    (here.folder / "y.npy").rename(here.folder / "moved.npy")
    assert "data.labels" in here.refusal("train", "resume=last", "data.lables=moved.npy")
    assert here.command("train", "resume=last", "data.labels=moved.npy").run_id == first.run_id


def test_init_from_starts_a_new_run_from_the_weights_and_the_vocabulary(here, stopped):
    here.write("other.txt", "off off off bird ran\n" * 9)
    keys = (*TINY, "trainer.max_steps=1", "optim.lr=1e-30", f"init_from={stopped.run_id}", "data.train=other.txt")
    outcome = here.train(*keys, "data.test=text.txt")
    scored = here.command("evaluate", f"run={stopped.run_id}", "data.test=text.txt")
    assert outcome.run_id != stopped.run_id
    assert outcome.metrics["test/loss"] == pytest.approx(scored.metrics["test/loss"], 1e-6)
    error = here.refusal("train", *keys, "model.hidden=9")
    assert "embedding" in error and "(8, 8)" in error


@pytest.mark.parametrize("function", ["repeatable", "forgetful"])
def test_a_generator_is_replayed_to_its_place_or_the_run_says_that_it_is_not_exact(here, function):
    here.write("resumed_generators.py", GENERATORS)
    keys = ("data=generator", f"data.train=resumed_generators:{function}", "data.workers=0", *TINY[2:7])
    run_id = here.train(*keys, "trainer.max_steps=30").run_id
    assert f"resumed_generators:{function}" in here.refusal("train", f"resume={run_id}")
    other = here.refusal("train", f"resume={run_id}", "data.train=resumed_generators:other", "trust=true")
    assert "data.train=resumed_generators:other" in other
    resumed = here.command("train", f"resume={run_id}", "trainer.max_steps=40", "trust=true")
    if function == "repeatable":
        straight = here.train(*keys, "trainer.max_steps=40")
        assert without_curves(essence(here, resumed)) == without_curves(essence(here, straight)) and not resumed.err
    else:
        assert "generator" in resumed.err and here.client.get_run(run_id).data.tags["exact"] == "false"


def test_on_another_thread_count_the_run_goes_on_and_says_that_it_is_not_exact(here, monkeypatch):
    run_id = here.train(*TINY, "trainer.max_steps=2").run_id
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "7")
    assert "threads" in here.command("train", f"resume={run_id}", "trainer.max_steps=4").err
    assert here.client.get_run(run_id).data.tags["exact"] == "false"
