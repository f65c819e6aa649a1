"""Searches: what they draw, what they prune, and how they go on."""

import math
from types import SimpleNamespace

import pytest

from seqexp.sweeps.search import Pruner, proposals
from seqexp.sweeps.space import Choices, Interval, SearchSettings, Space
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store
from seqexp.training.settings import TrainerSettings
from tests.sweeps.trials import TINY

LEARNING_RATE = "optim.lr=tag(log,interval(0.0001,0.1))"


def drawn(axes, score, trials, objective="valid/rmse", **settings):
    """The points of a search whose trials score as `score` says, or fail where that gives None."""
    history = []
    for _ in range(trials):
        point = next(proposals(Space((), axes), SearchSettings(**settings), history))
        value = score(point)
        status = "FAILED" if value is None else "FINISHED"
        record = SimpleNamespace(
            status=status, pruned=False, objective=objective, tags={}, format=1, score=lambda _, v=value: v
        )
        history.append((point, record))
    return [point for point, _ in history]


@pytest.mark.parametrize(("objective", "best"), [("valid/rmse", 0), ("valid/perplexity", 0), ("valid/accuracy", 1)])
def test_tpe_follows_the_objective_in_its_direction(objective, best):
    points = drawn({"x": Interval(0.0, 1.0, False)}, lambda point: float(point["x"]), 25, objective)
    assert sum(abs(float(point["x"]) - best) for point in points[15:]) / 10 < 0.25


def test_tpe_keeps_away_from_where_trials_fail():
    points = drawn({"x": Interval(0.0, 1.0, False)}, lambda p: None if float(p["x"]) > 0.3 else float(p["x"]), 30)
    assert sum(float(point["x"]) > 0.3 for point in points[15:]) < 6


def test_random_draws_keep_to_their_kinds_and_spread_over_a_log_scale():
    axes = {"rate": Interval(1e-6, 1.0, True), "size": Interval(2, 4, False), "cell": Choices(("a", "b"))}
    axes |= {"window": Choices(("10", "20", "30"), ordered=True), "beta": Interval(0.999, 0.9999, False)}
    points = drawn(axes, lambda _: 0.0, 40, sampler="random")
    assert 12 <= sum(float(point["rate"]) < 1e-3 for point in points) <= 28
    assert [{point[key] for point in points} for key in ("size", "cell", "window")] == [
        {*"234"},
        {*"ab"},
        {"10", "20", "30"},
    ]
    assert len({point["beta"] for point in points}) > 30


def test_a_resumed_search_draws_what_an_undisturbed_one_does(workspace):
    command = ("-m", *TINY, LEARNING_RATE, "search.startup=2")
    straight = workspace.train(*command, "search.trials=3").result["trials"]
    first = workspace.train(*command, "search.minutes=0.0001", "tracking.sweep=s").result["trials"]
    assert workspace.train(*command, "search.minutes=0.0001", "tracking.sweep=s").result["trials"] == first
    resumed = workspace.train(*command, "search.trials=3", "tracking.sweep=s").result["trials"]
    assert resumed[:1] == first and len(workspace.runs()) == 6
    assert [(t["settings"], t["score"]) for t in resumed] == [(t["settings"], t["score"]) for t in straight]
    assert "tracking.sweep" in workspace.refusal("train", *command, "seed=1", "tracking.sweep=s")


def test_a_trial_with_many_validations_in_few_epochs_can_be_pruned_until_its_last(workspace):
    store = Store(TrackingSettings(uri=workspace.uri))
    pruner = Pruner(store, "sweep", "trial", SearchSettings(), TrainerSettings(epochs=2, validations=5), set())
    pruner.others, pruner.sign, pruner.refreshed = {name: [5, 4, 3, 2, 1] for name in "abc"}, 1, math.inf
    assert [pruner(step, 9.0) for step in range(5)] == [False, True, True, True, False]


def test_a_search_ends_when_it_has_tried_every_choice(workspace):
    outcome = workspace.train("-m", *TINY, "carry=stateful,stateless", "search.trials=5")
    assert sorted(trial["settings"]["carry"] for trial in outcome.result["trials"]) == ["stateful", "stateless"]


def test_pruning_spends_at_most_60_percent_of_the_steps_and_its_winner_is_within_3_percent(workspace):
    command = ("-m", "+search=quick", "data.sequences=60", "batching.size=8", "cell=gru", "model.dropout=0")
    pruned, whole = (workspace.train(*command, f"search.prune={prune}").result for prune in (True, False))
    client = workspace.client

    def steps(result):
        return sum(client.get_metric_history(t["run_id"], "train/targets")[-1].step for t in result["trials"])

    print(f"steps {steps(pruned)} of {steps(whole)}; rmse {pruned['best']['score']} and {whole['best']['score']}")
    assert steps(pruned) <= 0.6 * steps(whole)
    assert math.isclose(pruned["best"]["score"], whole["best"]["score"], rel_tol=0.03)
    for trial in pruned["trials"]:
        run = client.get_run(trial["run_id"])
        assert run.info.status == "FINISHED" and (run.data.tags.get("pruned") == "true") == trial["pruned"]
        assert any(key.startswith("test/") for key in run.data.metrics) != trial["pruned"]


@pytest.mark.parametrize(("change", "rates"), [("optim.lr=0.03", [0.03]), ("search.tune=null", [0.005, 0.01, 0.02])])
def test_a_tuning_preset_with_nothing_to_tune_is_a_grid_with_every_seed(workspace, monkeypatch, change, rates):
    built = []
    monkeypatch.setattr("seqexp.sweeps.sweeper.Sweep.run", lambda sweep: built.append(sweep))
    workspace.train("-m", "+search=cells", "cell=gru", "seed=0,1", change, status=None)
    (sweep,) = built
    planned = sorted((trial.config.optim.lr, trial.config.values["seed"]) for trial in sweep.samples)
    assert planned == [(rate, seed) for rate in rates for seed in (0, 1)]
    assert sweep.search is None and sweep.total == len(planned)


def test_the_penn_treebank_search_is_sound_at_every_end_of_its_space(workspace, monkeypatch):
    built = []
    monkeypatch.setattr("seqexp.sweeps.sweeper.Sweep.run", lambda sweep: built.extend(sweep.samples))
    workspace.train("-m", "+search=ptb", status=None)
    assert {trial.config.choices["data"] for trial in built} == {"ptb"}
    assert {trial.config.optim.lr for trial in built} == {0.002, 0.02}
