"""Every listed file, read through the command line with the options that its row gives."""

import json
import shlex

import numpy as np
import pytest
from processes import rows
from typer.testing import CliRunner

from clusternet_ray.cli import app


@pytest.mark.parametrize("listing", ["awkward/expected.csv", "formats/further.csv"])
def test_listed_files_have_their_counts_and_mean_positions(real_data, listing):
    for row in rows(real_data / listing):
        path = (real_data / listing).with_name(row["file"])
        done = CliRunner().invoke(app, ["inspect", str(path), "--json", *shlex.split(row["options"])])
        assert done.exit_code == 0, (row["file"], done.exception)
        [sample] = json.loads(done.stdout)["samples"]
        assert (sample["localizations"], sample["unit"]) == (int(row["localizations"]), "nm"), row["file"]
        expected = [float(row["mean_x_nm"]), float(row["mean_y_nm"])]
        np.testing.assert_allclose(sample["mean"], expected, atol=0.02, err_msg=row["file"])
