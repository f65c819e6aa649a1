"""Slow and refusing services, through the real MLflow and boto3. Only the sending of a request is replaced."""

import ftplib
import io
import threading
from types import SimpleNamespace

import pytest
import requests

from seqexp.base.messages import log_to_terminal
from seqexp.tracking.artifacts import Repository
from seqexp.tracking.client import Client
from seqexp.tracking.faults import Refused, StoreLost, refusal_in
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import TRAINING_TAG, Store

SERVER = "http://server.invalid"


def repository(uri, seconds=0):
    """By default it gives up at the first outage."""
    record = SimpleNamespace(info=SimpleNamespace(run_id="1", artifact_uri=uri))
    return Repository(Client(SimpleNamespace(tracking_uri=SERVER), seconds), record)


@pytest.fixture
def weights(tmp_path):
    (tmp_path / "weights.npz").write_bytes(b"weights")
    return tmp_path / "weights.npz"


def test_an_upload_that_is_acknowledged_after_ten_minutes_is_sent_once(monkeypatch, weights):
    uploads = []

    def send(_, request, timeout, **__):
        if request.method == "PUT":
            uploads.append(request.body.read())
            if timeout < 600:
                raise requests.ReadTimeout
            threading.Event().wait(0.8)
        response = requests.Response()
        response.status_code, response.raw, response.request = 200, io.BytesIO(b"{}"), request
        return response

    monkeypatch.setattr("requests.adapters.HTTPAdapter.send", send)
    monkeypatch.setattr("seqexp.tracking.client.REQUEST_SECONDS", 0.1)
    monkeypatch.setattr("seqexp.tracking.client.ANSWER_SECONDS", 0.1)
    repository(f"{SERVER}/api/2.0/mlflow-artifacts/artifacts/1", seconds=30).upload(weights, "weights.npz")
    assert uploads == [b"weights"]


def test_a_request_on_a_dead_connection_is_made_again(monkeypatch):
    monkeypatch.setattr("seqexp.tracking.client.ANSWER_SECONDS", 0.1)
    monkeypatch.setattr("seqexp.tracking.client.REQUEST_SECONDS", 0.2)
    answers = iter([lambda: threading.Event().wait(20), lambda: "answer"])
    assert Client(SimpleNamespace(tracking_uri=SERVER), 10).call(lambda: next(answers)()) == "answer"


def test_a_slow_database_is_waited_for_with_one_warning_and_gets_the_statement_once(monkeypatch, capsys):
    monkeypatch.setattr("seqexp.tracking.client.ANSWER_SECONDS", 0.05)
    monkeypatch.setattr("seqexp.tracking.client.REQUEST_SECONDS", 0.1)
    log_to_terminal()
    client, calls = Client(SimpleNamespace(tracking_uri="sqlite:///mlflow.db"), 10), []

    def slow():
        calls.append("sent")
        threading.Event().wait(0.8)
        return "answer"

    assert client.call(slow) == "answer" and calls == ["sent"]
    with pytest.raises(StoreLost), client.retry_for(0):
        client.call(slow)
    assert capsys.readouterr().err.count("warning:") == 1


@pytest.mark.parametrize("action", ["upload", "download"])
@pytest.mark.parametrize(
    ("status", "code", "fault"),
    [
        (403, "AccessDenied", Refused),
        (404, "NoSuchBucket", Refused),
        (400, "RequestTimeout", StoreLost),
        (503, "SlowDown", StoreLost),
    ],
)
def test_s3s_refusal_is_told_from_its_outage(monkeypatch, weights, action, status, code, fault):
    responses = pytest.importorskip("botocore.awsrequest")

    def send(_, request):
        if "list-type" in request.url:
            answer, body = 200, "<ListBucketResult/>"
        else:
            answer, body = status, f"<Error><Code>{code}</Code><Message>No</Message></Error>"
        return responses.AWSResponse(request.url, answer, {}, SimpleNamespace(stream=lambda: [body.encode()]))

    monkeypatch.setattr("botocore.httpsession.URLLib3Session.send", send)
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", SERVER)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_MAX_ATTEMPTS"):
        monkeypatch.setenv(name, "1")
    bucket = repository("s3://bucket/1")
    with pytest.raises(fault):
        if action == "upload":
            bucket.upload(weights, "weights.npz")
        else:
            bucket.download("weights.npz", str(weights.parent), 7)


def test_other_services_refusals_are_told_from_their_outages():
    google = pytest.importorskip("google.api_core.exceptions")
    from botocore.exceptions import NoCredentialsError

    refusals = [google.Forbidden("no"), google.NotFound("no"), NoCredentialsError(), ftplib.error_perm("550")]
    outages = [google.ServiceUnavailable("no"), google.TooManyRequests("no"), ftplib.error_temp("421"), TimeoutError()]
    assert [error for error in refusals + outages if refusal_in(error, None)] == refusals


def test_runs_are_found_in_order_where_a_search_may_name_only_100_experiments(workspace, monkeypatch):
    from mlflow import MlflowClient, MlflowException

    def limited(client, experiments, *given, **named):
        if len(experiments) > 100:
            raise MlflowException.invalid_parameter_value("Too many experiment_ids")
        return search(client, experiments, *given, **named)

    client, search = workspace.client, MlflowClient.search_runs
    monkeypatch.setattr(MlflowClient, "search_runs", limited)
    experiments = [client.create_experiment(str(number), str(workspace.folder)) for number in range(120)]
    runs = [
        client.create_run(experiments[index], start_time=time, tags={TRAINING_TAG: "2"}).info.run_id
        for time, index in enumerate([0, -1, 0], 1)
    ]
    store = Store(TrackingSettings(uri=workspace.uri))
    assert [run.info.run_id for run in store.search()] == runs[::-1]
    assert [run.info.run_id for run in store.search(limit=1)] == runs[-1:]
    assert [store.find(run[:8]).id for run in runs] == runs
