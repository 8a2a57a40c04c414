import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clusternet_ray.cohort import Cohort
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.samples import Source


class Files:
    """Writes files under a folder and reads them back."""

    def __init__(self, folder):
        self.folder = folder

    def path(self, name):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def text(self, content="x,y\n1,2\n3,4\n", name="table.csv", encoding="utf-8"):
        self.path(name).write_bytes(content.encode(encoding))
        return self.path(name)

    def parquet(self, columns=None, name="table.parquet", label=None, **metadata):
        if label:
            metadata |= {"gt_label": "3", "gt_label_map": json.dumps({3: label})}
        pq.write_table(pa.table(columns or {"x": [1.0, 3.0], "y": [2.0, 4.0]}, metadata=metadata), self.path(name))
        return self.path(name)

    def picasso(self, yaml="Pixelsize: 130\n---\nBox size: 7\n", **columns):
        with h5py.File(self.path("locs.hdf5"), "w") as file:
            file["locs"] = np.rec.fromarrays(list(columns.values()), names=list(columns))
        if yaml:
            self.text(yaml, "locs.yaml")
        return self.path("locs.hdf5")

    def reading(self, path, **options):
        cohort = Cohort([Source(path, path.stem)], ReadOptions(**options))
        cohort.read()
        return cohort

    def samples(self, path, **options):
        reading = self.reading(path, **options)
        assert not reading.problems
        return reading.samples

    def sample(self, path, **options):
        (sample,) = self.samples(path, **options)
        return sample

    def points(self, path, **options):
        return self.sample(path, **options).points.round(6).tolist()

    def problem(self, path, **options):
        reading = self.reading(path, **options)
        assert not reading.samples
        [problem] = reading.problems
        assert str(path) in problem
        return problem


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    """For property tests, whose examples overwrite each other's files."""
    return Files(tmp_path_factory.mktemp("scratch"))
