"""Ray looks for cloud metadata addresses when it starts. So it runs here only where it can reach nothing."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

PASSWORD = "n0t-in-any-file"
# With a PID namespace too, no process of Ray's can outlive the test.
NAMESPACES = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.fixture
def unshare():
    if not importlib.util.find_spec("ray"):
        pytest.skip("the extra `ray` is not installed")
    for command in (["unshare", *NAMESPACES], ["unshare", "--map-root-user", *NAMESPACES]):
        if shutil.which("unshare") and subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    pytest.skip("Ray is started only in a network namespace with nothing but loopback, and none can be made here")


def test_a_search_prunes_on_two_ray_nodes_that_share_only_an_mlflow_server(workspace, unshare):
    folder = workspace.folder
    home = workspace.write("home/ray_bootstrap_config.yaml", "{}\n").parent
    environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    environment |= {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0"}
    with tempfile.TemporaryDirectory() as ray_folder:  # short, for it holds sockets
        environment["RAY_TMPDIR"] = ray_folder
        command = [*unshare, sys.executable, str(Path(__file__).with_name("on_ray.py")), str(folder), PASSWORD]
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=900)
        print(said := done.stdout + done.stderr)
        assert done.returncode == 0 and json.loads((folder / "statuses.json").read_text()) == [0, 0]
        files = [path for root in (folder, Path(ray_folder)) for path in root.rglob("*") if path.is_file()]
        assert PASSWORD not in said and not [path for path in files if PASSWORD.encode() in path.read_bytes()]
    result = json.loads((folder / "driver/swept/result.json").read_text())
    assert [run.info.status for run in workspace.runs()] == ["FINISHED"] * 8
    assert any(trial["pruned"] for trial in result["trials"]) and "2 at a time" in said
    trained_on = [{path.name for path in (folder / node / "seqexp").glob("*/")} for node in ("first", "second")]
    assert all(trained_on) and set.union(*trained_on) == {trial["run_id"] for trial in result["trials"]}
    assert list((folder / "served").rglob(f"{result['best']['run_id']}/artifacts/compare/*/report.html"))
