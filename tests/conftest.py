"""Commands run in this process: a new one would spend seconds on importing TensorFlow and MLflow."""

import contextlib
import gc
import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from itertools import count
from pathlib import Path

import pytest

# The suite runs in several processes, on models too small to gain from threads.
for variable in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")  # for the tests' own calls
for variable in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
    os.environ.pop(variable, None)

gc.set_threshold(700, 10, 1000)  # a full collection among the tests' many graphs takes seconds
# Hydra may close every log handler, and absl's then closes the stream that it was imported under: pytest's capture.
with contextlib.redirect_stderr(sys.__stderr__):
    import_module("absl.logging")

ROOT = Path(__file__).parent.parent
LONGEST_FILES = """
    lab/test_slurm lab/test_workers test_docs sweeps/test_grid resume/test_faults tasks/forecast/test_shops
    analysis/test_analyze tasks/forecast/test_recipe lab/test_team_server runs/test_formats nn/test_runs
    inference/test_using formats/test_export data/test_rules nn/test_parts resume/test_code test_train nn/test_blocks
    test_api nn/test_cells sweeps/test_search
""".split()  # noqa: SIM905


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The longest files first, so that no worker is left alone with one at the end."""
    places = {ROOT / "tests" / f"{name}.py": place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path, len(places)))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """A corpus's tokens are kept in the user's home otherwise."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def _only_its_own_garbage():
    """A search among all earlier files' graphs takes seconds. Hypothesis makes one, and pytest ten at its end."""
    earlier = []
    gc.freeze()
    yield
    if not any(one is earlier for one in gc.get_objects(2)):  # a sweep thaws them, and counting them takes long
        gc.collect()
    gc.freeze()


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    folder: Path

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_text())

    @property
    def metrics(self):
        return self.result["metrics"]

    @property
    def run_id(self):
        return self.result["run_id"]


class Workspace:
    """A working folder with a real MLflow store, in which commands are typed."""

    def __init__(self, folder, empty_store):
        self.folder, self.numbers = folder, count()
        shutil.copy(empty_store, folder / "mlflow.db")
        self.uri = f"sqlite:///{folder / 'mlflow.db'}"

    def arguments(self, arguments):
        output = self.folder / "out" / str(next(self.numbers))
        return [f"hydra.run.dir={output}", f"hydra.sweep.dir={output}", *map(str, arguments)], output

    def command(self, name, *arguments, status=0):
        """Run `seqexp NAME ARGUMENTS` in this process, and check its exit status unless that is None."""
        arguments, output = self.arguments(arguments)
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as ending,
        ):
            import_module(f"seqexp.{name}").main(arguments)
        outcome = Outcome(ending.value.code, out.getvalue(), err.getvalue(), output)
        assert status is None or outcome.status == status, outcome.err
        return outcome

    def train(self, *arguments, **options):
        """Without figures, which take longer than a test's training, unless the test asks for them."""
        return self.command("train", "tracking.figures=false", *arguments, **options)

    def refusal(self, name, *arguments):
        """The message for a mistake: exit status 2, and no traceback."""
        outcome = self.command(name, *arguments, status=2)
        assert "Traceback" not in outcome.err
        return outcome.err

    def spawn(self, name, *arguments, **options):
        """The command in a process of its own. Returns the process and its output folder."""
        arguments, output = self.arguments(arguments)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": self.folder} | options
        return subprocess.Popen([sys.executable, "-m", f"seqexp.{name}", *arguments], **options), output

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    @property
    def client(self):
        import mlflow

        return mlflow.MlflowClient(self.uri)

    def runs(self):
        client = self.client
        return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])

    def artifacts(self, run_id):
        return Path(self.client.get_run(run_id).info.artifact_uri)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Making MLflow's schema takes seconds, and copying it no time."""
    from seqexp.tracking.settings import TrackingSettings
    from seqexp.tracking.store import Store

    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    Store(TrackingSettings(uri=str(path)), create=True)
    return path


@pytest.fixture
def workspace(tmp_path, empty_store):
    return Workspace(tmp_path, empty_store)


@pytest.fixture(scope="module")
def module_workspace(tmp_path_factory, empty_store):
    """For runs that a module's tests share."""
    return Workspace(tmp_path_factory.mktemp("module"), empty_store)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    quiet = [f"--disable-{part}" for part in ("gpu", "quic", "background-networking", "component-update", "sync")]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--no-first-run", *quiet])


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data files are not beside this checkout, in ../shared/data")
    return folder
