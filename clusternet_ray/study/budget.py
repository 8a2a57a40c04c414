"""A sweep's time budget, `--minutes`. A job scheduler will not wait, so nothing may outlast it."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from clusternet_ray.errors import Unfinished
from clusternet_ray.study.record.study import DESCRIPTION

# Each is a share of the budget or a number of seconds, whichever is less.
RESULTS_SHARE, RESULTS_SECONDS = 0.25, 300  # kept for saving the folds and computing the results
EXIT_SHARE, EXIT_SECONDS = 0.1, 30  # of that, kept for ending Ray and the program
RING_AGAIN_SECONDS = 5.0  # in case a library swallows the interruption


@dataclass(frozen=True)
class Budget:
    """Both are times of `time.monotonic`."""

    for_work: float  # when training saves its progress and stops
    for_all: float  # when whatever is still going on is interrupted

    @classmethod
    def of(cls, minutes: float | None) -> Self:
        seconds = 60 * minutes if minutes else math.inf
        end = time.monotonic() + seconds
        return cls(end - min(RESULTS_SHARE * seconds, RESULTS_SECONDS), end - min(EXIT_SHARE * seconds, EXIT_SECONDS))

    @contextmanager
    def enforced(self, folder: Path) -> Iterator[None]:
        """Interrupt the block as Ctrl-C would, which a study survives at any point, and raise Unfinished instead."""
        has_alarm = hasattr(signal, "SIGALRM") and threading.current_thread() is threading.main_thread()
        if self.for_all == math.inf or not has_alarm:
            yield
            return
        before = signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, max(self.for_all - time.monotonic(), 1e-3), RING_AGAIN_SECONDS)
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            if time.monotonic() < self.for_all:
                raise
            raise time_is_up(folder) from None
        finally:
            signal.signal(signal.SIGALRM, before)


def time_is_up(folder: Path) -> Unfinished:
    if not (folder / DESCRIPTION).exists():
        return Unfinished("The time is up, and the files have not all been read. Run it again with more --minutes.")
    return Unfinished(
        f"The time is up, and what was done is saved in {folder}. Run the same command again to continue."
    )
