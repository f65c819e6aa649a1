"""A store that began on one laptop, and is now served to a team: Ada may edit an experiment, and Bob only read."""

import os
import time
from types import SimpleNamespace

import pytest

import seqexp
from tests.lab.servers import PASSWORD, Gateway, empty_disk, mlflow_with_logins
from tests.resume.runs import TEXT, TINY, essence

SWEEP = ("-m", *TINY, "seed=0", "tracking.sweep=laptop")


@pytest.fixture(scope="module")
def team(module_workspace):
    import mlflow
    from mlflow.server.auth.client import AuthServiceClient

    here = module_workspace
    here.write("text.txt", TEXT)
    local = here.train(*TINY)
    (trial,) = here.train(*SWEEP, "trainer.max_steps=2").result["trials"]
    with mlflow_with_logins(here.folder) as address:

        def uri(user, through=address):
            return f"http://{user}:{PASSWORD}@{through}"

        admin, logins = mlflow.MlflowClient(uri("admin")), AuthServiceClient(uri("admin"))
        for user in ("ada", "bob"):
            logins.create_user(user, PASSWORD)
        for experiment in (admin.create_experiment("team"), admin.get_experiment_by_name("seqexp").experiment_id):
            logins.grant_user_permission("ada", "experiment", experiment, "EDIT")
        yield SimpleNamespace(
            here=here,
            address=address,
            admin=admin,
            uri=uri,
            local=local,
            straight=essence(here, local),
            trial=trial["run_id"],
            keys=lambda *login: (f"tracking.uri={uri(*login)}", "tracking.experiment=team"),
        )
    os.environ.pop("SEQEXP_TRACKING_PASSWORD", None)


@pytest.fixture(scope="module")
def adas(team):
    return team.here.train(*TINY, *team.keys("ada"))


@pytest.fixture
def elsewhere(team, tmp_path, monkeypatch):
    """A machine that has neither the laptop's files nor a copy of any."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with empty_disk(team.here.folder / "mlartifacts") as folder:
        yield folder


def test_a_user_who_may_edit_but_not_delete_finishes_a_run(team, adas):
    assert essence(team.here, adas, team.admin) == team.straight
    assert adas.err.count("warning:") == 1 and "checkpoints" in adas.err


def test_a_reader_scores_a_registered_model_and_is_refused_training_at_once(team, adas, elsewhere):
    import mlflow

    team.admin.create_registered_model("cats")
    team.admin.create_model_version("cats", f"runs:/{adas.run_id}/model", adas.run_id)
    scored = team.here.command("evaluate", "run=models:/cats/1", *team.keys("bob"))
    assert scored.metrics["test/loss"] == adas.metrics["test/loss"]
    assert "warning:" in scored.err and "EDIT" in scored.err
    assert seqexp.load("models:/cats/latest", team.uri("bob")).saved.run.id == adas.run_id
    refusal = team.here.refusal("train", *TINY, *team.keys("bob"))
    assert "EDIT" in refusal and "warning:" not in refusal
    refusal = team.here.refusal("train", *TINY, *team.keys("eve"))
    assert "MLFLOW_TRACKING_USERNAME" in refusal and "warning:" not in refusal and PASSWORD not in refusal
    assert mlflow.active_run() is None


def test_a_run_from_before_the_server_opens_elsewhere_and_no_run_joins_it_there(team, elsewhere):
    ada = f"tracking.uri={team.uri('ada')}"
    before = {run.info.run_id for run in team.here.runs() if "seqexp.format" in run.data.tags}
    scored = team.here.command("evaluate", f"run={team.local.run_id}", ada)
    assert scored.metrics["test/loss"] == team.local.metrics["test/loss"]
    assert "tracking.experiment" in team.here.refusal("train", *TINY, ada)
    assert "tracking.experiment" in team.here.refusal("train", "-m", *TINY, "seed=1,2", ada)
    assert "init_from=" in team.here.refusal("train", f"resume={team.local.run_id}", ada)
    assert {run.info.run_id for run in team.here.runs() if "seqexp.format" in run.data.tags} == before
    assert not list(elsewhere.iterdir())


@pytest.mark.parametrize(("status", "exit_status"), [("FINISHED", 0), ("KILLED", 1)])
def test_a_repeated_sweep_leaves_a_trial_whose_files_are_out_of_reach(team, elsewhere, status, exit_status):
    team.admin.set_terminated(team.trial, status)
    again = team.here.train(*SWEEP, "trainer.max_steps=2", f"tracking.uri={team.uri('admin')}", status=exit_status)
    assert [trial["run_id"] for trial in again.result["trials"]] == [team.trial]
    info = team.admin.get_run(team.trial).info
    assert (info.lifecycle_stage, info.status) == ("active", status)
    assert status == "FINISHED" or str(elsewhere) in again.err


def test_a_machine_that_shares_the_servers_disk_trains_there(team):
    outcome = team.here.train(*TINY, "trainer.max_steps=2", f"tracking.uri={team.uri('ada')}")
    assert (team.here.artifacts(outcome.run_id) / "weights/best.npz").exists()


def test_a_servers_experiment_is_refused_to_whoever_opens_its_database(team):
    assert "tracking.uri" in team.here.refusal("train", *TINY, "tracking.experiment=team")


def test_resume_rides_out_a_503_at_each_kind_of_request(team, tmp_path, monkeypatch):
    run_id = team.here.train(*TINY, "trainer.max_steps=25", *team.keys("admin")).run_id
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    first_seen = {}

    def for_a_while(path):
        kind = "/".join(path.partition("?")[0].split("/")[:6])
        return time.monotonic() < first_seen.setdefault(kind, time.monotonic()) + (1 if "runs/search" in kind else 0.3)

    with Gateway(team.address) as gateway:
        gateway.unavailable = for_a_while
        keys = (f"resume={run_id}", "trainer.max_steps=null", *team.keys("admin", gateway.address))
        resumed = team.here.command("train", *keys)
    assert len(first_seen) > 8 and "from step 25" in resumed.out and "Traceback" not in resumed.err
    assert resumed.metrics["test/loss"] == team.local.metrics["test/loss"]
    assert len(team.admin.list_artifacts(run_id, "checkpoints")) == 2


def test_training_goes_on_with_one_warning_while_the_server_never_answers(team, during_step, monkeypatch):
    monkeypatch.setattr("seqexp.tracking.outbox.SEND_SECONDS", 0)
    with Gateway(team.address) as gateway:
        # Only a later step ends the silence, so training cannot have waited for an answer.
        during_step.update({15: gateway.answering.clear, 60: lambda: time.sleep(6), 120: gateway.answering.set})
        outcome = team.here.train(*TINY, *team.keys("admin", gateway.address), "tracking.outage_seconds=20")
    assert outcome.err.count("warning:") == 1 and "store is back" in outcome.out
    assert essence(team.here, outcome, team.admin) == team.straight


def test_logins_under_one_account_each_have_their_own_runs(team):
    hers = team.here.train(*TINY, "trainer.max_steps=25", *team.keys("ada")).run_id
    before = team.admin.get_run(hers).to_dictionary()
    his = team.here.train(f"resume={hers}", "trainer.max_steps=null", *team.keys("admin"))
    assert team.admin.get_run(hers).to_dictionary() == before
    assert team.admin.get_run(his.run_id).data.tags["resumed_from"] == hers
    assert his.metrics["test/loss"] == team.local.metrics["test/loss"]
    assert seqexp.load("last", team.uri("ada")).saved.run.id == hers
