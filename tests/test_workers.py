import os
import signal
import threading

import joblib
import numpy as np
import pytest

from clusternet_ray import workers
from clusternet_ray.errors import InputError


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="one CPU gets no workers")
@pytest.mark.parametrize("delay", [0.001, 0.03, 0.1])
def test_a_worker_that_is_killed_while_it_sends_its_result_gives_a_message(delay):
    class Fuse:
        def __reduce__(self):
            """Called while the result is serialised, just before it is sent."""
            threading.Timer(delay, os.kill, [os.getpid(), signal.SIGKILL]).start()
            return int, ()

    with pytest.raises(InputError, match="worker died"):
        for _ in workers.in_workers(lambda _: (np.ones(10_000_000), Fuse()), range(100)):
            pass
