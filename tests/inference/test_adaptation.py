import numpy as np
import pytest

from seqexp.data import Sequence
from seqexp.inference import adaptation
from seqexp.runs.saved import Saved
from seqexp.tracking.settings import TrackingSettings


@pytest.fixture(scope="module")
def run(module_workspace):
    """Trained on one phrase, and validated and tested on two others."""
    for name, line in {"train": "a b c d e f", "valid": "f d b", "test": "e c a"}.items():
        module_workspace.write(name, f"{line}\n" * 140)
    files = (f"data.{name}={name}" for name in ("train", "valid", "test"))
    return module_workspace.train(
        "data=text", *files, "model.hidden=8", "batching.size=2", "batching.window=4", "trainer.epochs=1"
    )


@pytest.fixture(scope="module")
def scorer(module_workspace, run):
    return Saved.open(run.run_id, TrackingSettings(uri=module_workspace.uri)).scorer()


@pytest.mark.parametrize("method", ["cache", "dynamic"])
def test_adapting_helps_on_a_new_phrase_and_never_takes_the_plain_name(module_workspace, run, method):
    metrics = module_workspace.command("evaluate", f"run={run.run_id}", f"adapt={method}").metrics
    assert metrics["test/perplexity"] == run.metrics["test/perplexity"]
    assert 1 < metrics[f"test/perplexity_{method}"] < metrics["test/perplexity"] / 2


@pytest.mark.parametrize("decay", [0, 0.6])
def test_the_cache_recalls_only_the_steps_before_each_token(scorer, monkeypatch, decay):
    monkeypatch.setattr(adaptation, "CACHE_SIZE", 5)
    text = Sequence("", np.random.default_rng(0).integers(0, 7, 530).astype(np.int32))  # two windows
    hidden = np.concatenate([unrolled.hidden[:, 0] for _, unrolled in scorer.passes(scorer.batches([text]))])
    windows = list(adaptation.cache_probabilities(scorer, text, np.array([0.7]), decay))
    own, cached = np.concatenate([w[0] for w in windows]), np.concatenate([w[1][0] for w in windows])
    assert -np.log(own).mean() == pytest.approx(scorer.score([text])["loss"], 1e-5)
    for t in range(1, 529):
        before = np.arange(max(t - 5, 0), t)
        weights = np.exp(0.7 * hidden[before] @ hidden[t]) / (30 + t - before) ** decay
        followed = text.values[before + 1] == text.values[t + 1]
        assert cached[t] == pytest.approx(weights[followed].sum() / weights.sum(), abs=1e-5)


def test_dynamic_evaluation_scores_a_window_before_it_learns_from_it(scorer):
    tokens, loss = np.tile(np.array([1, 1, 4], np.int32), 14), adaptation.dynamic_loss(scorer)
    plain = scorer.score([Sequence("", tokens)])["loss"]
    assert loss(tokens, 0.1) < plain
    assert loss(tokens[:21], 0.1) == pytest.approx(scorer.score([Sequence("", tokens[:21])])["loss"], 1e-5)
    assert loss(tokens, 0.0) == pytest.approx(plain, 1e-5)
