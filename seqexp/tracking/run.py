"""One MLflow run: its parameters, curves, tags and status."""

from __future__ import annotations

import io
import math
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from seqexp.base.messages import log
from seqexp.errors import RunError
from seqexp.tracking.artifacts import Artifacts
from seqexp.tracking.client import Client
from seqexp.tracking.faults import Refused, StoreFailed
from seqexp.tracking.outbox import Outbox, Point

if TYPE_CHECKING:
    from PIL.Image import Image

_IMAGES_TAG = "mlflow.loggedImages"
_THUMBNAIL_PIXELS = 256


class Run(Artifacts):
    """One MLflow run. Whatever is logged waits in its outbox until `send`."""

    def __init__(self, client: Client, record: Any) -> None:
        super().__init__(client, record, Outbox(client, record.info.run_id))
        self.tags: dict[str, str] = dict(record.data.tags)
        self.send = self.outbox.send
        self._logged: set[tuple[str, int]] = set()
        self._renamed: set[str] = set()

    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Queue the run's parameters, which MLflow takes only once."""
        from mlflow.entities import Param

        texts = as_parameters(parameters)
        self.outbox.calls.append(lambda: self.client.log_batch(self.id, params=[Param(*row) for row in texts.items()]))

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        """Queue a point of each metric, unless the store has it already."""
        now = int(time.time() * 1000)
        for name, value in metrics.items():
            key = metric_key(name)
            if key != name and name not in self._renamed:
                self._renamed.add(name)
                log.warning(f'MLflow refuses "{name}" as the name of a metric, so it is logged as "{key}".')
            if (key, step) not in self._logged:
                self.outbox.points.append((key, float(value), now, step))

    @contextmanager
    def adding(self, what: str, where: str) -> Iterator[None]:
        """Send what is logged inside, and say `where` it is. A user who may only read the run gets a warning."""
        try:
            yield
            self.send(wait=True)
        except RunError as error:
            self.outbox.abandon()
            log.warning(f"{what} is not logged to MLflow. {error}")
        else:
            log.info(f"Logged to run {self.id} under {where}/.")

    def continue_from(self, step: int, unsent: list[Point]) -> None:
        """Prepare to go on from a checkpoint, which held the points `unsent`."""
        self.skip_logged(self.client.get_run(self.id).data.metrics, min([step, *(point[3] for point in unsent)]))
        unsent = [(metric_key(key), *rest) for key, *rest in unsent]  # type: ignore[misc]
        self.outbox.points[:] = [point for point in unsent if (point[0], point[3]) not in self._logged]
        self._logged |= {(point[0], point[3]) for point in self.outbox.points}

    def skip_logged(self, keys: Iterable[str], first_step: int) -> None:
        """MLflow keeps a step that is logged twice, so from now on skip the points that it has."""
        for key in map(metric_key, keys):
            history = self.client.get_metric_history(self.id, key)
            self._logged |= {(key, point.step) for point in history if point.step >= first_step}

    def set_tag(self, key: str, value: object) -> None:
        """Queue a tag."""
        self.set_tags({key: value})

    def set_tags(self, tags: Mapping[str, object]) -> None:
        """Queue several tags, cut to the length that MLflow allows, as one call to the store."""
        from mlflow.entities import RunTag

        texts = {key: str(value)[:5000] for key, value in tags.items()}
        self.tags |= texts
        self.outbox.calls.append(lambda: self.client.log_batch(self.id, tags=[RunTag(*tag) for tag in texts.items()]))

    def log_image(self, key: str, image: Image, step: int, also_as: str | None = None) -> None:
        """Add an image to a series, which the UI shows with a slider. `also_as` names a further artifact for it.

        These are the files and the tag of MLflow's `log_image`, which takes several times as long.
        """
        stem = f"images/{key}+step+{step}+timestamp+{int(time.time() * 1000)}+{uuid.uuid4()}"
        png = io.BytesIO()
        image.save(png, "png", compress_level=1)
        for name in filter(None, (f"{stem}.png", also_as)):
            with self.writing(name) as file:
                file.write(png.getvalue())
        thumbnail = image.reduce(math.ceil(max(image.size) / _THUMBNAIL_PIXELS))
        with self.writing(f"{stem}+compressed.webp") as file:
            thumbnail.save(file, "webp", method=0)
        if _IMAGES_TAG not in self.tags:
            self.set_tag(_IMAGES_TAG, True)

    def set_status(self, status: str) -> None:
        """RUNNING, FINISHED, FAILED or KILLED, once all that went before has been sent."""
        change = self.client.update_run if status == "RUNNING" else self.client.set_terminated
        self.outbox.calls.append(lambda: change(self.id, status))
        self.send(wait=True)

    def discard_if_empty(self) -> bool:
        """Move it to MLflow's deleted runs, if it has no metric. Its files prove nothing: they may be out of reach.

        A run logs a metric before its first step, so nothing is lost. This is the only place that deletes a run.
        """
        found = self.client.get_run(self.id)
        if found.data.metrics or found.info.status == "FINISHED":
            return False
        try:
            self.client.delete_run(self.id)
        except Refused:  # not every user may delete
            for tag in {"sweep", "seqexp.trial", "seqexp.format"} & found.data.tags.keys():
                self.client.delete_tag(self.id, tag)
        return True

    def give_up(self, status: str) -> None:
        """End the run as FAILED or KILLED within seconds, even if what went before cannot be sent."""
        try:
            with self.client.retry_for(5):
                self.set_status(status)
        except (StoreFailed, KeyboardInterrupt):
            self.outbox.abandon()
            with suppress(StoreFailed), self.client.retry_for(0):  # a fault of the files may leave the database well
                self.client.set_terminated(self.id, status)


def metric_key(name: str) -> str:
    """A metric's name as MLflow can hold it: of few characters, and a plain relative path."""
    parts = re.sub(r"[^\w .:/-]|^\.\.", "_", name)[:250].split("/")
    return "/".join("_" if part in ("", ".", "..") else part for part in parts)[:250]


def as_parameters(values: Mapping[str, Any]) -> dict[str, str]:
    """Keys and values as MLflow can hold them: text of limited length, and keys of few characters."""
    return {re.sub(r"[^\w .-]|^\.+", "_", key)[:250] or "_": str(value)[:6000] for key, value in values.items()}
