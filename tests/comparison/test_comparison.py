"""`compare`, on runs with known numbers in a real store."""

import html.parser
import re
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from seqexp.comparison.directions import direction
from seqexp.comparison.intervals import welch
from seqexp.tracking.records import DIRECTIONS_TAG

ODD = "_<script>alert(1)</script> $\\oops$ [b]"
GRU, LSTM, NOISY = [1.0, 1.2, 1.1], [2.0, 2.1, 2.5], [1.5, 3.5, 2.2]


@pytest.fixture(scope="module")
def here(module_workspace):
    return module_workspace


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
    assert groups[0]["lead"]["difference"] == pytest.approx(1.1) and ODD in outcome.out
    assert re.search(r"valid/rmse.* cell=gru .* cell=lstm .* 1\.1\b", outcome.out)
    assert len(outcome.result["warnings"]) == 1  # of the seed that failed


@pytest.mark.parametrize("sizes", [(3, 3), (3, 9), (20, 4)])
def test_the_interval_is_scipys_welch_interval(sizes):
    rng = np.random.default_rng(0)
    first, second = list(rng.normal(1, 0.1, sizes[0])), list(rng.normal(0, 2, sizes[1]))
    lead = welch(first, second)
    assert (lead.low, lead.high) == pytest.approx(stats.ttest_ind(first, second, equal_var=False).confidence_interval())


def test_runs_with_no_spread_have_an_interval_of_one_point():
    assert welch([1.0] * 3, [0.5] * 3).significant and not welch([1.0] * 3, [1.0] * 3).significant


def test_the_report_stands_alone_keeps_text_as_text_and_is_logged(here, cells):
    outcome, ids = cells[:2]
    page, tags, texts = (outcome.folder / "report.html").read_text("utf-8"), [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(page)
    names = [name for name, _ in tags]
    assert names.count("figure") == 2 and not {"script", "link", "img"} & set(names)
    assert ODD in texts and "train 1.0" in texts
    assert (here.artifacts(ids[1][0]) / outcome.result["logged_as"] / "report.html").read_text("utf-8") == page


def test_a_second_comparison_keeps_the_first_report(here, cells, against_lstm):
    run = here.artifacts(cells[1][1][0])
    first, second = ((outcome.folder / "report.html").read_text("utf-8") for outcome in (cells[0], against_lstm))
    assert first != second
    assert {first, second} <= {path.read_text("utf-8") for path in run.rglob("report.html")}


@pytest.mark.parametrize(("ridge", "beaten"), [(7.5, False), (8.5, True)])
def test_the_winner_is_held_against_its_strongest_simple_baseline(here, log_run, ridge, beaten):
    more = {"test/baseline/last_value": 20, "test/baseline/ridge": ridge}
    for best, cell in ((1, "gru"), (2, "lstm")):  # their test scores are 8 and 7
        log_run(f"ridge{ridge}", best, {"cell": cell}, more=more)
    outcome = here.command("compare", f"sweep=ridge{ridge}")
    expected = {"name": "ridge", "metric": "test/rmse", "score": ridge, "model_score": 8, "beaten": beaten}
    assert outcome.result["simple_baselines"] == [expected]
    page = (outcome.folder / "report.html").read_text("utf-8")
    assert re.search(rf'<p class="{"verdict" if beaten else "warning"}">[^<]*ridge[^<]* 8, [^<]*{ridge}', page)
    assert re.search(rf"ridge.* 8, .*{ridge}", outcome.out)
    assert {"ridge baseline", "last_value baseline"} <= set(re.findall(r">([^<]*)</text>", page))


def test_under_three_seeds_there_is_no_verdict_and_a_repeated_seed_counts_once(here, cells, log_run):
    ids = cells[1]
    twice = log_run("other", GRU[0], {"cell": "gru"})
    outcome = here.command("compare", f"runs=[{','.join(run[:12] for run in [*ids[0], *ids[1][:2], twice])}]")
    assert outcome.result["groups"][0]["lead"] is None and "seed=0,1,2" in outcome.out
    (warning,) = outcome.result["warnings"]
    assert "seed" in warning and warning in outcome.err


def test_the_same_data_in_another_folder_is_the_same_setting(here, log_run):
    for seed, (path, checksum) in enumerate([("/ada/log.csv", "a"), ("/bob/pumps.csv", "a"), ("/bob/new.csv", "b")]):
        log_run("paths", 1 + seed, {"data.train": path, "seed": seed}, **{"data.checksum.train": checksum})
    groups = here.command("compare", "sweep=paths").result["groups"]
    assert [group["mean"] for group in groups] == [1.5, 3]


def test_higher_accuracy_wins_and_other_data_and_sizes_are_warned_of(here, log_run):
    log_run("sizes", 0.5, {"optim.lr": 1e-5}, name="accuracy")
    log_run(
        "sizes", 0.9, {"optim.lr": 0.1, "model.hidden": 64}, name="accuracy", size=900, **{"data.checksum.valid": "b"}
    )
    outcome = here.command("compare", "sweep=last")
    best, worst = outcome.result["groups"]
    assert best["settings"].pop("data.checksum") != worst["settings"].pop("data.checksum")
    assert (best["settings"], best["std"]) == ({"model.hidden": 64, "optim.lr": 0.1}, None)
    assert worst["settings"] == {"model.hidden": 8, "optim.lr": 1e-5}
    data, sizes = outcome.result["warnings"]
    assert "validation" in data and re.findall(r"\d+", sizes) == ["100", "900"]
    by_test = here.command("compare", "sweep=sizes", "metric=test/accuracy")
    assert by_test.result["groups"][0]["mean"] == 8.5 and "test" in by_test.result["warnings"][0]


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
    assert direction(metric, [SimpleNamespace(tags={}, format=1)]) == (-1 if higher else 1)


def test_a_run_brings_the_directions_of_its_heads_own_metrics():
    runs = [SimpleNamespace(tags={DIRECTIONS_TAG: '["hits"]'}, format=3)]
    assert [direction(metric, runs) for metric in ("valid/hits", "valid/misses")] == [-1, 1]


def test_mistakes_are_refused_with_the_cure(here, cells, log_run):
    assert "sweep=last" in here.refusal("compare")
    assert ODD in here.refusal("compare", "sweep=%")
    assert "valid/rmse" in here.refusal("compare", f"sweep={ODD}", "metric=valid/rmes")
    here.refusal("compare", f"runs=[{cells[2]},{cells[3]}]")  # one failed, and one was pruned
    other = log_run("mixed", 0.5, {}, name="accuracy")
    assert "metric=NAME" in here.refusal("compare", f"runs=[{other},{cells[1][0][0]}]")


def test_the_run_whose_clusters_agree_most_with_the_labels_ranks_first(here, log_run):
    for seed, ari in enumerate((0.2, 0.9)):
        log_run("ari", 1.0, {"data.seed": seed}, more={"clusters/ari": ari})
    groups = here.command("compare", "sweep=ari", "metric=clusters/ari").result["groups"]
    assert [group["mean"] for group in groups] == [0.9, 0.2]


@pytest.fixture(scope="module")
def against_lstm(here, cells):
    return here.command("compare", f"sweep={ODD}", "baseline=cell=lstm")


def test_each_group_is_held_against_the_baseline_with_an_interval_widened_for_their_number(against_lstm):
    gru, lstm, noisy = (group["against_baseline"] for group in against_lstm.result["groups"])
    for found, values in ((gru, GRU), (noisy, NOISY)):
        own, base = np.var(values, ddof=1) / 3, np.var(LSTM, ddof=1) / 3
        freedom = 2 * (own + base) ** 2 / (own**2 + base**2)
        gap, half = np.mean(values) - np.mean(LSTM), stats.t.ppf(1 - 0.025 / 2, freedom) * np.sqrt(own + base)
        assert [found[key] for key in ("difference", "low", "high")] == pytest.approx([gap, gap - half, gap + half])
    assert (gru["more_than_noise"], noisy["more_than_noise"], lstm["difference"]) == (True, False, 0)
    assert f"{-gru['high']:.3g} to {-gru['low']:.3g}" in against_lstm.out


@pytest.mark.parametrize("width", [390, 1280])
def test_every_verdict_of_the_report_is_in_sight_with_its_name_and_its_meaning(against_lstm, browser, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto((against_lstm.folder / "report.html").as_uri())
    for name, verdict in (("cell=gru", "better"), (f"cell={ODD}", "may be noise")):
        row = page.locator("tbody tr", has_text=name)
        for box in (row.locator("th").bounding_box(), row.locator("td", has_text=verdict).bounding_box()):
            assert box["x"] >= 0 and box["x"] + box["width"] <= width
    assert "valid/rmse" in page.inner_text(".verdict")
    assert re.search("95%.*valid/rmse.*baseline", " ".join(page.locator(".note").all_inner_texts()))
    page.close()


@pytest.fixture(scope="module")
def learning_rates(log_run):
    """The LSTM's best learning rate is 0.1 on the seed that both have, and 0.01 over all seeds and on the test."""
    tried = {("gru", 0.01): [1.0], ("gru", 0.1): [3.0], ("lstm", 0.01): [2.2], ("lstm", 0.1): [2.0, 2.6, 2.9]}
    for (cell, rate), values in tried.items():
        for seed, value in enumerate(values):
            sized = {"model.parameters": 100, "model.hidden": len(cell)}
            log_run("rates", value, {"cell": cell, "optim.lr": rate, "seed": seed} | sized)
    log_run("rates", 0.1, {"cell": "lstm", "optim.lr": 1.0, "model.parameters": 100}, "FAILED", error="It diverged.")


@pytest.mark.parametrize("keys", ["tune=optim.lr", "baseline=cell=lstm", "tune=[optim.lr] metric=test/rmse"])
def test_each_cell_is_shown_at_the_best_that_validation_chooses_on_equal_seeds(here, learning_rates, keys):
    outcome = here.command("compare", "sweep=rates", *keys.split())
    gru, lstm = sorted(outcome.result["groups"], key=lambda group: group["settings"]["cell"])
    assert (gru["settings"], lstm["settings"]) == ({"cell": "gru", "optim.lr": 0.01}, {"cell": "lstm", "optim.lr": 0.1})
    assert [other["score"] for other in lstm["tried"]] == [2.2, 2.0, None] and len(lstm["runs"]) == 3
    tries, at_an_end = outcome.result["warnings"][-2:]
    assert re.findall(r"\d+", tries) == ["2", "3"]
    assert "below" in at_an_end and "cell=gru optim.lr=0.01" in at_an_end and "lstm" not in at_an_end
    assert "It diverged." in (outcome.folder / "report.html").read_text("utf-8")


def test_a_baseline_may_write_a_number_in_any_way_and_must_name_one_group(here, learning_rates):
    found = here.command("compare", "sweep=rates", "baseline=optim.lr=1e-2 cell=gru").result
    assert [group["against_baseline"]["difference"] for group in found["groups"]] == pytest.approx([0, 1.2, 1.5, 2])
    assert found["groups"][1]["against_baseline"]["low"] is None
    assert "cell=gru optim.lr=0.01" in here.refusal("compare", "sweep=rates", "baseline=cell=rnn")
    assert "cell=gru optim.lr=0.1" in here.refusal("compare", "sweep=rates", "baseline=cell=gru", "tune=[]")
    assert "baseline='cell=lstm'" in here.refusal("compare", "sweep=rates", "baseline=lstm")
    assert "optim.lr" in here.refusal("compare", "sweep=rates", "tune=optim.rl")


def test_a_best_rate_that_is_the_highest_is_said_to_be(here, log_run):
    for rate, score in ((0.01, 2), (0.1, 1)):
        log_run("highest", score, {"optim.lr": rate})
    (warning,) = here.command("compare", "sweep=highest", "tune=optim.lr").result["warnings"]
    assert "optim.lr=0.1" in warning and "above" in warning
