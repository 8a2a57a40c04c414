"""Delivering a sweep's runs in the background."""

import logging
import re
import threading
import time
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from clusternet_ray.progress import Progress
from clusternet_ray.study.record.trial import Trial
from clusternet_ray.study.tracking.runs import Runs
from clusternet_ray.study.tracking.stores import Store

RETRY_SECONDS = 3.0


class Tracker:
    """Training waits neither for MLflow nor for a server that is down."""

    def __init__(self, store: Store, varied: Sequence[str], progress: Progress) -> None:
        self.store, self.varied, self.progress = store, varied, progress
        self.error = ""
        self._waiting: list[Trial | Mapping[str, Any]] = []
        self._wake, self._give_up_at = threading.Event(), float("inf")
        self._abandoned = threading.Event()
        self._thread = threading.Thread(target=self._deliver, daemon=True)

    def submit(self, item: Trial | Mapping[str, Any]) -> None:
        """A trial that has ended, or the study's summary."""
        self._waiting.append(item)
        self.start()

    def start(self) -> None:
        if self._thread.ident is None:
            # Not in the thread: scikit-learn and Ray would find the pandas and polars that it loads half imported.
            import_module("mlflow")
            self._thread.start()
        self._wake.set()

    def close(self, patience: float, hard: bool = False) -> bool:
        """Wait for the deliveries, and say whether all have arrived.

        Args:
            patience: Seconds to wait while they are failing.
            hard: Stop after those seconds even if they are only slow.
        """
        self._give_up_at = time.monotonic() + patience
        self.start()
        self._thread.join(patience if hard else None)
        self.abandon()
        if self._waiting and not self.error:
            self.error = "the time was up."
        return not self._waiting

    def abandon(self) -> None:
        """Finish the run that is being written, so that none is left RUNNING."""
        if self._abandoned.is_set():
            return
        self._abandoned.set()
        self._give_up_at = 0.0
        if self._thread.is_alive():
            self._wake.set()
            self._thread.join(RETRY_SECONDS)

    def _deliver(self) -> None:
        runs = None
        while (self._waiting or self._give_up_at == float("inf")) and not self._abandoned.is_set():
            self._wake.clear()
            try:
                runs = runs or Runs(self.store)
                while self._waiting and not self._abandoned.is_set():
                    item = self._waiting[0]
                    runs.log(item, self.varied) if isinstance(item, Trial) else runs.describe(item)
                    self._waiting.pop(0)
            except Exception as error:
                runs = None  # a request may have got through although its answer did not
                if not self.error:
                    self.progress.say(
                        "MLflow cannot be written to at the moment. Training goes on; the runs will follow."
                    )
                self.error = self.store.hide_login(" ".join(str(error).split()))[:300]
                logging.getLogger(__name__).warning(self.error)
                if re.search("error code 40[13]|UNAUTHENTICATED|PERMISSION_DENIED", self.error):
                    self.error = (
                        "the server refused the login. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
                    )
                    return
                if time.monotonic() > self._give_up_at:
                    return
                self._abandoned.wait(RETRY_SECONDS)
            else:
                if self._give_up_at == float("inf"):
                    self._wake.wait()
