"""`compare`, on runs with known numbers in a real store."""

import html.parser
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from seqexp.sweeps.comparison import welch
from seqexp.sweeps.directions import direction
from seqexp.sweeps.report import band
from seqexp.tracking.records import DIRECTIONS_TAG
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import TRAINING_TAG, Store

ODD = "_<script>alert(1)</script> $\\oops$ [b]"
GRU, LSTM, NOISY = [1.0, 1.2, 1.1], [2.0, 2.1, 2.5], [1.5, 3.5, 2.2]


@pytest.fixture(scope="module")
def here(module_workspace):
    return module_workspace


@pytest.fixture(scope="module")
def log_run(here):
    store = Store(TrackingSettings(uri=here.uri))

    def log(sweep, best, parameters, status="FINISHED", name="rmse", size=100, **tags):
        """Its last validation is worse than its best, and its test score runs against both."""
        usual = {"sweep": sweep, "objective": f"valid/{name}", "data.checksum.valid": "a", "command": f"train {best}"}
        run = store.start("run", {TRAINING_TAG: "1"} | usual | tags)
        run.log_parameters({"model.hidden": 8, "seed": 0} | parameters)
        run.log_metrics({f"valid/{name}": best}, 10)
        run.log_metrics({f"valid/{name}": 50 - best, f"best/{name}": best, f"test/{name}": 9 - best}, 20)
        run.log_metrics({"model/parameters": size, "speed/training_seconds": 2}, 20)
        run.set_status(status)
        return run.id

    return log


@pytest.fixture(scope="module")
def cells(here, log_run):
    kinds = [(LSTM, {"cell": "lstm", "cell.forget_bias": 0.0}), (GRU, {"cell": "gru"}), (NOISY, {"cell": ODD})]
    ids = [[log_run(ODD, value, kind | {"seed": seed}) for seed, value in enumerate(values)] for values, kind in kinds]
    failed = log_run(ODD, 0.1, {"cell": "gru", "seed": 3}, "FAILED", error=ODD)
    pruned = log_run(ODD, 0.2, {"cell": "other"}, pruned="true")
    return here.command("compare", f"sweep={ODD}"), ids, failed, pruned


def test_runs_that_differ_only_by_seed_are_grouped_and_ranked_on_their_best_validation(cells):
    outcome, ids, failed, pruned = cells
    groups = outcome.result["groups"]
    assert [group["settings"] for group in groups] == [{"cell": "gru"}, {"cell": "lstm"}, {"cell": ODD}]
    for group, values, runs in zip(groups, (GRU, LSTM, NOISY), (ids[1], ids[0], ids[2]), strict=True):
        assert (group["mean"], group["std"]) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
        assert group["test"]["mean"] == pytest.approx(9 - np.mean(values)) and set(group["runs"]) == set(runs)
    assert groups[0]["failed"] == [failed] and outcome.result["unranked"][0]["pruned"] == [pruned]
    assert [group["lead"] and group["lead"]["more_than_noise"] for group in groups] == [True, False, None]
    assert "cell=gru leads cell=lstm by 1.1. That is more than noise" in outcome.out and ODD in outcome.out
    assert "different data" not in outcome.err and "in size" not in outcome.err


@pytest.mark.parametrize("sizes", [(3, 3), (3, 9), (20, 4)])
def test_the_interval_is_scipys_welch_interval(sizes):
    rng = np.random.default_rng(0)
    first, second = list(rng.normal(1, 0.1, sizes[0])), list(rng.normal(0, 2, sizes[1]))
    lead = welch(first, second)
    assert (lead.low, lead.high) == pytest.approx(stats.ttest_ind(first, second, equal_var=False).confidence_interval())


def test_runs_with_no_spread_have_an_interval_of_one_point():
    assert welch([1.0] * 3, [0.5] * 3).is_real and not welch([1.0] * 3, [1.0] * 3).is_real


def test_the_report_stands_alone_keeps_text_as_text_and_is_logged(here, cells):
    outcome, ids = cells[:2]
    page, tags, texts = (outcome.folder / "report.html").read_text("utf-8"), [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(page)
    assert [name for name, _ in tags].count("svg") == 2 and not {"script", "link", "img"} & {name for name, _ in tags}
    assert ODD in texts and "train 1.0" in texts
    assert (here.artifacts(ids[1][0]) / "report.html").read_text("utf-8") == page


def test_a_band_spans_the_runs_that_have_come_so_far():
    steps, mean, low, high = band([{10: 1.0, 30: 3.0}, {10: 3.0, 20: 6.0}])
    assert np.array([steps, mean, low, high]).tolist() == [[10, 20, 30], [2, 4, 3], [1, 2, 3], [3, 6, 3]]


def test_under_three_seeds_there_is_no_verdict_and_a_repeated_seed_counts_once(here, cells, log_run):
    ids = cells[1]
    twice = log_run("other", GRU[0], {"cell": "gru"})
    outcome = here.command("compare", f"runs=[{','.join(run[:12] for run in [*ids[0], *ids[1][:2], twice])}]")
    assert outcome.result["groups"][0]["lead"] is None and "No verdict" in outcome.out and "same seed" in outcome.err


def test_higher_accuracy_wins_and_other_data_and_sizes_are_warned_of(here, log_run):
    log_run("sizes", 0.5, {"optim.lr": 1e-5}, name="accuracy")
    log_run(
        "sizes", 0.9, {"optim.lr": 0.1, "model.hidden": 64}, name="accuracy", size=900, **{"data.checksum.valid": "b"}
    )
    outcome = here.command("compare", "sweep=last")
    best, worst = outcome.result["groups"]
    assert (best["settings"], best["std"]) == ({"model.hidden": 64, "optim.lr": 0.1}, None)
    assert worst["settings"] == {"model.hidden": 8, "optim.lr": 1e-5}
    assert "different data" in outcome.err and "from 100 to 900 parameters" in outcome.err
    by_test = here.command("compare", "sweep=sizes", "metric=test/accuracy")
    assert by_test.result["groups"][0]["mean"] == 8.5 and "ranking is by test data" in by_test.err


@pytest.mark.parametrize(
    ("metric", "higher"),
    [
        ("test/rmse/accuracy", False),  # a column's name
        ("best/accuracy", True),
        ("evaluate-window_5/test/accuracy", True),
        ("test/baseline/majority", True),
        ("test/baseline/ridge", False),
        ("speed/targets_per_second", True),
        ("speed/training_seconds", False),
        ("clusters/ari", True),
    ],
)
def test_a_metrics_direction_is_the_one_that_its_maker_declares(metric, higher):
    assert direction(metric, [SimpleNamespace(tags={})]) == (-1 if higher else 1)


def test_a_run_brings_the_directions_of_its_heads_own_metrics():
    runs = [SimpleNamespace(tags={DIRECTIONS_TAG: '["hits"]'})]
    assert [direction(metric, runs) for metric in ("valid/hits", "valid/misses")] == [-1, 1]


def test_mistakes_are_refused_with_the_cure(here, cells, log_run):
    assert "sweep=last" in here.refusal("compare")
    assert "The latest are" in here.refusal("compare", "sweep=%")
    assert "Did you mean valid/rmse" in here.refusal("compare", f"sweep={ODD}", "metric=valid/rmes")
    assert "nothing to rank" in here.refusal("compare", f"runs=[{cells[2]},{cells[3]}]")
    other = log_run("mixed", 0.5, {}, name="accuracy")
    assert "metric=NAME" in here.refusal("compare", f"runs=[{other},{cells[1][0][0]}]")
