"""The smallest trial that still learns, drops out and validates, and a callback that listens to it."""

TINY = (
    "+exp=recall",
    "data.sequences=20",
    "model.hidden=8",
    "model.dropout=0.1",
    "batching.size=4",
    "trainer.epochs=1",
)

_LISTENER = """
from hydra.experimental.callback import Callback


class Listener(Callback):
    def __init__(self, path):
        self.path = path

    def note(self, *words):
        with open(self.path, "a") as file:
            print(*words, file=file)

    def on_run_start(self, config, **_):
        self.note("run_start")

    def on_run_end(self, config, job_return, **_):
        self.note("run_end", job_return.status.name)

    def on_multirun_start(self, config, **_):
        self.note("multirun_start")

    def on_multirun_end(self, config, **_):
        self.note("multirun_end")

    def on_job_start(self, config, **_):
        self.note("job_start", f"optim.lr={config.optim.lr}")

    def on_job_end(self, config, job_return, **_):
        self.note("job_end", job_return.status.name)
"""


def listen(workspace):
    """The overrides for a callback of the user's, which notes each of Hydra's events in a file."""
    workspace.write("listener.py", _LISTENER)
    own = "+hydra.callbacks.listener"
    return f"{own}._target_=listener.Listener", f"{own}.path='{workspace.write('heard.txt', '')}'"


def heard(workspace):
    return (workspace.folder / "heard.txt").read_text().splitlines()
