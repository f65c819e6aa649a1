import json
import math

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.backend.runtime import tf
from seqexp.data.sources.text import Text
from seqexp.inference import adaptation
from seqexp.nn.heads import Tokens
from seqexp.nn.settings import ModelSettings
from seqexp.tasks.language.task import NextToken
from seqexp.training.metrics import Totals
from tests.resume.runs import essence, without_curves

TEXTS = [f"早上 the café sold {number % 10} cakes{'!' * (number // 10)}" for number in range(40)]
SMALL = ["+exp=language_model", "data.train=a.jsonl", "model.hidden=16", "batching.size=4", "batching.window=8"]
SMALL += ["data.max_vocabulary=262", "optim.lr=0.03", "trainer.epochs=8"]


def metrics_of(dataset, logits_K):
    """Of a model that gives these logits at every step of the training split."""
    task = NextToken().fitted(dataset)
    head, totals = Tokens(inputs=1, encoding=task.encoding, settings=ModelSettings()), Totals()
    for window in task.scoring_windows(dataset.train):
        logits_TBK = tf.broadcast_to(np.float32(logits_K), (*window.valid.shape, head.width))
        totals.add(head.sums(logits_TBK, window.targets, window.scored), int(window.scored.sum()))
    return totals.metrics(head)


def read(path, content, **keys):
    path.write_text(content, "utf-8")
    return Text(train=str(path), valid_share=0, test_share=0, **keys).read("auto")


@pytest.mark.parametrize("name", ["a.txt", "a.json"])
def test_a_uniform_model_over_bytes_has_eight_bits_a_byte(tmp_path, name):
    dataset = read(tmp_path / name, json.dumps(TEXTS) if name == "a.json" else "\n".join(TEXTS), level="byte")
    assert metrics_of(dataset, np.zeros(256))["bits_per_byte"] == pytest.approx(8)


def test_the_bits_per_byte_of_a_bpe_are_those_worked_out_by_hand(tmp_path):
    dataset = read(tmp_path / "a.json", '["abab é", "ab"]', level="bpe", max_vocabulary=258)
    vocabulary = dataset.vocabulary
    probabilities_K = np.full(258, 0.25 / 256)
    probabilities_K[[vocabulary.ids["ab"], vocabulary.edge]] = 0.5, 0.25
    # Three times "ab" at 1 bit, the space and the two bytes of é at 10, and two ends at 2. Each end is one byte.
    assert metrics_of(dataset, np.log(probabilities_K))["bits_per_byte"] == pytest.approx((3 + 30 + 4) / (7 + 2 + 2))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [({"level": "char"}, 2 * 4 / 6), ({"level": "char", "min_count": 3}, None), ({"level": "word"}, None)],
)
def test_only_tokens_that_give_the_text_back_have_bits_per_byte(tmp_path, keys, expected):
    dataset = read(tmp_path / "a.txt", "aéaéa", **keys)
    assert metrics_of(dataset, 0).get("bits_per_byte") == pytest.approx(expected)


@pytest.fixture(scope="module")
def run(module_workspace):
    module_workspace.write("a.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    return module_workspace.train(*SMALL)


@pytest.fixture(scope="module")
def model(module_workspace, run):
    return seqexp.load(run.run_id, tracking_uri=module_workspace.uri)


def test_a_run_resumes_bit_for_bit(module_workspace, run):
    first = module_workspace.train(*SMALL, "trainer.max_steps=41")
    resumed = module_workspace.command("train", f"resume={first.run_id}", "trainer.max_steps=null")
    # The stop has a validation of its own.
    assert without_curves(essence(module_workspace, resumed)) == without_curves(essence(module_workspace, run))


def test_documents_are_scored_apart_by_evaluate_predict_and_analyze(module_workspace, run, model):
    texts = ["a new 🙂 text", TEXTS[3] * 2]
    module_workspace.write("new.csv", "text\n" + "\n".join(texts))
    table = model.predict_table(texts)
    assert ["".join(tokens) for _, tokens in table.groupby("id")["token"]] == [text + "\n" for text in texts]
    bits = -table["log_probability"].sum() / math.log(2) / sum(len(text.encode()) + 1 for text in texts)
    scored = module_workspace.command("evaluate", f"run={run.run_id}", "data.test=new.csv")
    assert scored.metrics["test/bits_per_byte"] == pytest.approx(bits, rel=1e-5)

    analysed = module_workspace.command("analyze", f"run={run.run_id}", "input=new.csv", "lags=8")
    expected = -table.groupby("position")["log_probability"].mean()
    positions = pd.read_csv(analysed.folder / "position.csv")
    assert positions["position"].tolist() == expected.index.tolist() and len(positions) > 8
    np.testing.assert_allclose(positions["loss"], expected, atol=1e-4)


def test_adapting_scores_every_document(module_workspace, run, monkeypatch):
    monkeypatch.setattr(adaptation, "CACHE_WEIGHTS", np.zeros(1))  # so that the cache changes no probability
    metrics = module_workspace.command("evaluate", f"run={run.run_id}", "adapt=cache").metrics
    assert metrics["test/loss_cache"] == pytest.approx(run.metrics["test/loss"], rel=1e-4)


def test_generation_gives_characters_whole_that_span_tokens(model):
    assert len(model.encoding.vocabulary.tokenize("上")) > 1
    assert model.generate("早", length=8, temperature=0).startswith("上 the")


def test_tokenizers_are_ranked_by_bits_per_byte_or_not_at_all(module_workspace, run):
    in_bytes, in_words = (
        module_workspace.train(*SMALL, f"data.level={level}", "trainer.max_steps=2") for level in ("byte", "word")
    )
    runs = f"runs=[{run.run_id},{in_bytes.run_id}]"
    compared = module_workspace.command("compare", runs).result
    assert (compared["metric"], compared["best"]) == ("valid/bits_per_byte", run.run_id)
    assert not any("different data" in warning for warning in compared["warnings"])
    assert "metric=test/bits_per_byte" in module_workspace.refusal("compare", runs, "metric=test/perplexity")
    assert "bits_per_byte" in module_workspace.refusal("compare", f"runs=[{run.run_id},{in_words.run_id}]")
    assert "trainer.objective" in module_workspace.refusal("compare", runs, "tune=[data.level,trainer.max_steps]")


def test_a_search_over_tokenizers_needs_bits_per_byte_as_its_objective(module_workspace, run):
    searching = ["-m", *SMALL, "data.level=char,byte", "search.trials=2"]
    assert "trainer.objective=bits_per_byte" in module_workspace.refusal("train", *searching)


def test_bare_ids_train_and_are_continued_as_ids(module_workspace):
    np.tile(np.arange(1, 8, dtype=np.uint16), 100).tofile(module_workspace.folder / "a.bin")
    run = module_workspace.train("data=tokens", "data.train=a.bin", *SMALL[2:5], "optim.lr=0.05", "trainer.epochs=2")
    generated = module_workspace.command("generate", f"run={run.run_id}", "prompt='5 6'", "length=3", "temperature=0")
    assert generated.result["text"] == "7 1 2"
