from dataclasses import replace

import numpy as np
import pytest

from clusternet_ray.messages import Progress
from clusternet_ray.reporting.report import report
from clusternet_ray.samples import Sample
from clusternet_ray.study.compute.resources import Resources
from clusternet_ray.study.sweep import sweep

CLASSES = ["<b>", "=1+1", "$x$ CD4+ 細胞"]
NAMES = ["</script><script>window.broken = 1</script>", '"><img src=x onerror="window.broken = 1">', "../x", "_细胞"]


def blobs(random, width, count=6):
    centres = random.uniform(0, 1000, (count, 1, 2))
    return (centres + random.normal(0, width, (count, 25, 2))).reshape(-1, 2)


@pytest.fixture(scope="session")
def samples():
    """Seven groups of three per class, which differ in their blobs' width. The last group of each is reserved."""
    random = np.random.default_rng(0)
    made = [
        Sample(
            f"{NAMES[number % 4]} {label}-{number}",
            blobs(random, 4 * 2**label),
            name,
            f"<i>'{label}'-{number // 3}",
            reserved=number >= 18,
            unit="nm",
            simulated=True,
        )
        for label, name in enumerate(CLASSES)
        for number in range(21)
    ]
    made[0] = replace(made[0], points=made[0].points[:2])  # too few for a cluster
    made[1] = replace(made[1], points=blobs(random, 16))  # looks like the last class
    return made


@pytest.fixture(scope="session")
def study(samples, tmp_path_factory):
    """Two complete trials and a failed one, with their report."""
    folder = tmp_path_factory.mktemp("report")
    space = {"clustering": ["kmeans", "dbscan"], "k": [6, 8], "eps": 1e-6, "views": 2, "epochs": 40, "width": 16}
    sweep(samples, folder, space, folds=3, resources=Resources(cpus=1), progress=Progress(quiet=True))
    report(folder, progress=Progress(quiet=True))
    return folder
