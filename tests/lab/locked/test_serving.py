"""A run's MLflow model behind `mlflow models serve`."""

import json
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import requests

from tests.inference.test_using import forecaster, load, log_of, space  # noqa: F401


def test_the_served_model_answers_on_loopback(space, forecaster):  # noqa: F811
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["models", "serve", "-m", f"runs:/{forecaster.run_id}/model", "-p", str(port), "--env-manager", "local"]
    session, address, frame = requests.Session(), f"http://127.0.0.1:{port}", log_of(70, seed=6)
    session.trust_env = False
    server = psutil.Popen(
        [sys.executable, "-m", "mlflow", *command], env=os.environ | {"PATH": path, "MLFLOW_TRACKING_URI": space.uri}
    )
    try:
        deadline = time.monotonic() + 240
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(requests.ConnectionError):
                session.get(f"{address}/ping")
                break
            time.sleep(0.3)
        example = json.loads((space.artifacts(forecaster.run_id) / "model/serving_input_example.json").read_text())
        bodies = [
            {"dataframe_records": rows.astype({"ts": str}).to_dict("records")}
            for rows in (frame, frame[:2].assign(ts="soon"))
        ]
        answer, refusal, to_example = (session.post(f"{address}/invocations", json=body) for body in [*bodies, example])
        as_csv = session.post(f"{address}/invocations", frame.to_csv(), headers={"Content-Type": "text/csv"})
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()
    expected = np.ravel(load(space, forecaster).predict(frame))
    for rows in (answer.json()["predictions"], as_csv.json()["predictions"]):
        np.testing.assert_allclose([row["prediction"] for row in rows], expected, atol=1e-4)
        assert rows[-1]["score"] is None and rows[0]["id"] == "=1+1"
    assert refusal.status_code == 400 and "soon" in refusal.json()["message"]
    assert len(to_example.json()["predictions"]) == 2 * 2 * 2
