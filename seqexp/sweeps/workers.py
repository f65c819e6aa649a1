"""Where trials run: in this process, in joblib's processes, or on a Ray cluster.

Those launchers are configured as usual, but their `launch` is not called. It runs a whole batch and then returns: a
search would leave workers idle, one dead worker would end the sweep, and Ctrl-C would kill trials before they saved.
"""

from __future__ import annotations

import _thread
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import cloudpickle
import psutil

from seqexp.base import interrupts
from seqexp.base.machine import usable_cores
from seqexp.base.messages import log, log_to_terminal
from seqexp.base.passwords import PASSWORD_VARIABLE
from seqexp.base.user_code.finding import find_modules_in
from seqexp.errors import RunError, UserError
from seqexp.tracking.store import Store

if TYPE_CHECKING:  # a worker that starts up needs none of it
    from seqexp.sweeps.hydra_job import HydraJob

_THREAD_VARIABLES = ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_CREDENTIALS = (PASSWORD_VARIABLE, "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")


class Workers(ABC):
    """A place where trials run."""

    checks_elsewhere = False
    """It takes nothing but trials, so the sweep's check runs in this process, perhaps on a smaller machine."""

    @abstractmethod
    def count(self) -> int:
        """How many calls can run at once."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Start `function(*arguments)` on a free worker or, by default, run it here."""
        future: Future[Any] = Future()
        future.set_result(function(*arguments))
        return future

    def start(self, job: HydraJob) -> Future[Any]:
        """Start a trial."""
        return self.submit(job)

    def wait(self, futures: Collection[Future[Any]]) -> Collection[Future[Any]]:
        """Wait for one of the calls to end. Returns those that have."""
        return wait(futures, return_when=FIRST_COMPLETED).done

    @abstractmethod
    def interrupt(self) -> None:
        """Have the running trials save a checkpoint and end."""

    @abstractmethod
    def close(self) -> None:
        """End the workers."""


class InProcess(Workers):
    """Runs each trial in this process, one at a time."""

    def count(self) -> int:
        return 1

    def interrupt(self) -> None:
        """The trial has had the signal itself."""

    def close(self) -> None:
        """There is nothing to end."""


class Processes(Workers):
    """A pool of one process for each worker, so that each has its own environment, and dies alone."""

    def __init__(self, n_jobs: int, folders: Sequence[str], max_workers: int | None) -> None:
        from multiprocessing import Pipe

        cores = usable_cores()
        gpus = usable_gpus()
        wanted = n_jobs if n_jobs > 0 else max((len(gpus) or cores) + 1 + n_jobs, 1)
        self.environments = worker_environments(min(wanted, max_workers or wanted), cores, gpus)
        self.folders = tuple(folders)
        self.worker_end, self.driver_end = Pipe(duplex=False)
        self.pools: dict[int, Any] = {}
        self.calls: dict[int, Future[Any]] = {}

    def count(self) -> int:
        return len(self.environments)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

        free = next(index for index in range(self.count()) if index not in self.calls or self.calls[index].done())
        if free in self.pools:
            with suppress(BrokenProcessPool):
                self.calls[free] = self.pools[free].submit(_call, function, *arguments)
                return self.calls[free]
        initargs = (self.worker_end, self.folders, os.getpid())
        self.pools[free] = ProcessPoolExecutor(
            1, initializer=_init_worker, initargs=initargs, env=self.environments[free]
        )
        self.calls[free] = self.pools[free].submit(_call, function, *arguments)
        return self.calls[free]

    def interrupt(self) -> None:
        self.driver_end.close()

    def close(self) -> None:
        for pool in self.pools.values():  # a worker holds nothing by now, and TensorFlow is slow to unload
            pool.shutdown(kill_workers=True)
        self.driver_end.close()
        self.worker_end.close()


def worker_environments(workers: int, cores: int, gpus: Sequence[str]) -> list[dict[str, str]]:
    """Each worker's environment. All get the same number of threads, so that a trial's result is the same on any."""
    threads = {name: os.environ.get(name) or str(max(cores // workers, 1)) for name in _THREAD_VARIABLES}
    return [threads | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}) for index in range(workers)]


def usable_gpus() -> list[str]:
    """The ids of the visible GPUs that TensorFlow can use. Without CUDA's libraries, as by default, it can use none."""
    gpus = visible_gpus()
    if not gpus:
        return []
    # In a process of its own, so that the driver holds neither TensorFlow nor a GPU.
    code = "import tensorflow as tf; print(len(tf.config.list_physical_devices('GPU')))"
    probe = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    return [] if probe.returncode else gpus[: int(probe.stdout.split()[-1])]


def visible_gpus() -> list[str]:
    """The ids of this machine's GPUs, or of those that the user has chosen."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is not None:
        return [name.strip() for name in chosen.split(",") if name.strip() not in ("", "-1")]
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout.split()
    return []


_busy = threading.Event()


def _init_worker(pipe: Any, folders: Sequence[str], driver: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches idle workers too
    find_modules_in(folders)
    threading.Thread(target=_watch, args=(pipe, psutil.Process(driver)), daemon=True).start()


def _watch(pipe: Any, driver: psutil.Process) -> None:
    """The pipe closes when the driver is interrupted, or dies. Then stop the trial, and do not outlive the driver."""
    with suppress(EOFError, OSError):
        pipe.recv()
    while _busy.is_set() or (driver.is_running() and os.getppid() == driver.pid):
        time.sleep(0.2)
        if _busy.is_set() and not interrupts.received():  # a second signal would not let it save
            _thread.interrupt_main(signal.SIGTERM)
    os._exit(1)


def _call(function: Callable[..., Any], *arguments: Any, level: int = logging.WARNING) -> Any:
    """Side by side, trials keep their progress to themselves, and the driver says when each starts and ends."""
    log_to_terminal()
    log.setLevel(level)
    with interrupts.handled():
        _busy.set()
        try:
            return function(*arguments)
        finally:
            _busy.clear()


class Cluster(Workers):
    """Runs trials as Ray tasks."""

    def __init__(
        self, init: Mapping[str, Any], remote: Mapping[str, Any], store: Store, folders: Sequence[str]
    ) -> None:
        if (init.get("address") or os.environ.get("RAY_ADDRESS", "local")) != "local" and not store.is_server:
            raise _unreachable_store(store)
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        self.ray = ray
        self.needs = {"CPU": remote.get("num_cpus", 1), "GPU": remote.get("num_gpus", 0)}
        self.started_ray = not ray.is_initialized()
        handler = signal.getsignal(signal.SIGTERM)
        try:
            if self.started_ray:
                ray.init(**{"logging_level": logging.ERROR, **init})
            self.remote = ray.remote(**remote)(call_remotely) if remote else ray.remote(call_remotely)
        except (ConnectionError, ValueError, TypeError, RuntimeError) as error:
            raise UserError(f"Cannot use Ray: {error} Check hydra.launcher.ray.") from None
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's own exits at once
        if len(ray.nodes()) > 1 and not store.is_server:  # given no address, Ray joins a cluster that runs here
            self.close()
            raise _unreachable_store(store)
        # In the call, and not in Ray's runtime_env, which Ray writes to its logs.
        self.credentials = {name: os.environ[name] for name in _CREDENTIALS if name in os.environ}
        self.folders = () if (init.get("runtime_env") or {}).get("working_dir") else tuple(folders)
        self.calls: dict[Future[Any], Any] = {}

    def count(self) -> int:
        def slots(resources: Mapping[str, float]) -> int:
            return int(min((resources.get(kind, 0) / need for kind, need in self.needs.items() if need), default=1))

        return max(sum(slots(node["Resources"]) for node in self.ray.nodes() if node["Alive"]), 1)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        threads = max(int(self.needs["CPU"]), 1)
        reference = self.remote.remote(self.credentials, threads, self.folders, pickle_call(function, *arguments))
        future: Future[Any] = Future()
        reference.future().add_done_callback(lambda done: _set_result(done, future))
        self.calls = {call: held for call, held in self.calls.items() if not call.done()} | {future: reference}
        return future

    def interrupt(self) -> None:
        for reference in self.calls.values():
            self.ray.cancel(reference)

    def close(self) -> None:
        if self.started_ray:
            self.ray.shutdown()


def _unreachable_store(store: Store) -> UserError:
    return UserError(
        f"The workers of a Ray cluster cannot reach {store.uri}. Start `mlflow server` where they can, and give its "
        "address as tracking.uri."
    )


def pickle_call(function: Callable[..., Any], *arguments: Any) -> bytes:
    """A call for `call_remotely`, which unpacks it once the user's modules can be found."""
    return cloudpickle.dumps((function, *arguments))


def call_remotely(
    credentials: Mapping[str, str], threads: int, folders: Sequence[str], call: bytes, level: int = logging.WARNING
) -> tuple[Any, UserError | None]:
    """Make the call in a process that has nothing of the driver's. Returns its result, or a UserError."""
    os.environ.update({name: os.environ.get(name) or str(threads) for name in _THREAD_VARIABLES} | dict(credentials))
    if folders and os.path.isdir(folders[0]):  # the driver's working folder, where this node has it too
        os.chdir(folders[0])
    find_modules_in([os.getcwd(), *folders])
    try:
        return _call(*pickle.loads(call), level=level), None
    except UserError as error:  # raised, it would come back with Ray's traceback in its message
        return None, error


def _set_result(done: Future[Any], future: Future[Any]) -> None:
    if error := done.exception():
        future.set_exception(RunError(str(error)))
    elif user_error := done.result()[1]:
        future.set_exception(user_error)
    else:
        future.set_result(done.result()[0])
