import math

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.sources.text import Line
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import UserError
from seqexp.tasks import NextStep
from seqexp.tasks.language.task import NextToken

KEYS = ["data=text", "data.train=lines.txt", "model.hidden=8", "batching.size=4", "batching.window=8"]


@pytest.fixture(scope="module")
def model(module_workspace):
    """As in the Penn Treebank, there is no capital but N, and <unk> is the likeliest word."""
    module_workspace.write("lines.txt", "<unk> the cat ate N <unk>\n<unk> <unk> the dog sat\nthe cat sat <unk>\n" * 30)
    run = module_workspace.train(*KEYS, "trainer.max_steps=30", "optim.lr=0.03")
    assert run.metrics["test/perplexity"] < run.metrics["test/baseline/unigram"] and "did not learn" not in run.err
    return seqexp.load(run.run_id, tracking_uri=module_workspace.uri)


def test_the_table_keeps_the_users_words_and_scores_no_unknown_one(model):
    table = model.predict_table(["The Zebra ate N"])
    assert table["token"].tolist() == ["The", "Zebra", "ate", "N", "<eos>"]
    assert table["unknown"].tolist() == [False, True, False, False, False]
    (probabilities,) = model.predict(["the <unk> ate N"])
    expected = np.log(probabilities[range(5), [model.classes.index(t) for t in ["the", "<unk>", "ate", "N", "<eos>"]]])
    expected[1] = np.nan
    np.testing.assert_allclose(table["log_probability"], expected, atol=1e-5)
    np.testing.assert_allclose(model.stream().feed("The Zebra ate N"), probabilities, atol=1e-5)


def test_a_lines_score_counts_its_known_tokens_alone(module_workspace, model):
    module_workspace.write("new.txt", "The zebra sat\n\nxx yy\n")
    done = module_workspace.command("predict", f"run={model.saved.run.id}", "input=new.txt", "per=sequence")
    (probabilities,) = model.predict(["the <unk> sat"])
    total = np.log(probabilities[[0, 2, 3], [model.classes.index(t) for t in ("the", "sat", "<eos>")]]).sum()
    table = pd.read_csv(done.result["output"])
    assert list(table) == ["id", "tokens", "unknown", "log_probability", "perplexity"]
    np.testing.assert_allclose(table, [[1, 4, 1, total, math.exp(-total / 3)], [3, 3, 2, np.nan, np.nan]], rtol=1e-5)


def test_only_text_has_a_row_per_sequence():
    with pytest.raises(UserError, match="per=sequence"):
        NextStep().sequence_rows([])


def test_a_vocabulary_with_capitals_reads_them_as_they_are():
    vocabulary = Vocabulary(("<eos>", "<unk>", "bill", "Bill", "may"), "word")
    assert Line.of(1, "Bill bill May", vocabulary).values.tolist() == [0, 3, 2, 1, 0]


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"top_k": 1}, {"temperature": 2}])
def test_generate_never_draws_the_unknown_token(model, sampling):
    assert model.classes[model.predict([""])[0][0].argmax()] == "<unk>"
    text = model.generate("", length=30, **sampling)
    assert text.split() and set(text.split()) <= {"the", "cat", "ate", "N", "dog", "sat"}


def test_the_unigram_baseline_has_the_training_frequencies_with_one_added():
    train, test = [Sequence("train", np.array([0, 2, 2, 2, 0]))], [Sequence("test", np.array([0, 2, 1]))]
    task = NextToken().fitted(Dataset(train, vocabulary=Vocabulary(("<eos>", "<unk>", "a"), "word")))
    (baseline,) = task.baselines(train, test)
    assert baseline.score == pytest.approx((4 / 7 * 1 / 7) ** -0.5)


@pytest.mark.parametrize("split", ["test", "valid"])
def test_a_run_that_is_worse_than_a_uniform_guess_ends_by_saying_so(module_workspace, model, split):
    held_out = ["data.test_share=0"] if split == "valid" else []
    run = module_workspace.train(*KEYS, "trainer.max_steps=2", "optim.lr=3", *held_out)
    score, last = run.metrics[f"{split}/perplexity"], run.err.splitlines()[-1]
    assert score > 8 and "did not learn" in last and "unigram" in last and f"{score:,.2f}" in last
