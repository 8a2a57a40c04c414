import pytest
from processes import run

from clusternet_ray.readers.writing import write_samples
from clusternet_ray.simulate import simulate_origami

GRID = "k: [6, 8, 10]\nviews: 2\nepochs: 30\nwidth: 16\n"


@pytest.fixture(scope="session")
def grid(tmp_path_factory):
    """The words of a small sweep, and its undisturbed study."""
    folder = tmp_path_factory.mktemp("grid")
    write_samples(simulate_origami(70), folder / "data")
    (folder / "grid.yaml").write_text(GRID)
    words = ["sweep", folder / "data", "--space", folder / "grid.yaml", "--folds", 3]
    (folder / "output.txt").write_text(run(*words, "--out", folder / "study"))
    return words, folder / "study"
