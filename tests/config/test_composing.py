"""Where Hydra names no cure for a mistake, or a wrong one, the refusal gives the line to write."""

import sys

import pytest

from seqexp.config.composing import compose
from seqexp.errors import UserError

HEAD = "# @package _global_\n"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("defaults:\n  - override /cell: lstm\n", "# @package _global_"),
        ("data: ptb_sample\n", "# @package _global_"),
        (HEAD + "data: ptb_sample\n", "- override /data: ptb_sample"),
        (HEAD + "task: next_step\n", "- override /task: next_step"),
        (HEAD + "defaults:\n  - data: ptb_sample\n", "- override /data: "),
        (HEAD + "defaults:\n  - /data: ptb_sample\n", "- override /data: "),
        (HEAD + "defaults:\n  - override data: ptb_sample\n", "- override /data: "),
    ],
)
def test_a_mistake_in_an_experiment_gets_the_line_to_write(tmp_path, monkeypatch, text, line):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "exp").mkdir()
    (tmp_path / "exp" / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=line):
        compose("train", ["+exp=mine"], str(tmp_path))


@pytest.mark.parametrize(
    ("override", "cure"),
    [
        ("block.mlp=2", "block=residual"),
        ("cell.forget_bias=1", "cell=lstm"),
        ("data.time=ts", "data=table"),
        ("model.hiden=3", "model.hidden"),
    ],
)
def test_a_key_of_another_option_names_that_option(override, cure):
    with pytest.raises(UserError, match=cure) as caught:
        compose("train", [override])
    assert "+" not in str(caught.value)
