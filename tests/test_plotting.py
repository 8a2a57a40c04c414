import numpy as np
import pytest
from matplotlib.figure import Figure

from clusternet_ray.graphs.clusterings import KMeans
from clusternet_ray.plotting import MAX_DOTS, class_colours, contact_sheet, draw_sample, figure_bytes
from clusternet_ray.samples import Sample


@pytest.mark.parametrize("count", [1, 8, 9, 40])
def test_every_class_has_its_own_colour(count):
    assert len(set(class_colours(count))) == count


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [2, MAX_DOTS + 1])
def test_a_sample_is_drawn_whole_with_its_unit_and_channel_names(count, caplog):
    points, names = np.random.default_rng(0).normal(5000, 100, (count, 3)), ("_hidden", "$\\broken{$ 細胞 ไทย")
    axes = Figure().subplots()
    draw_sample(axes, Sample("s", points, unit="nm", channels=np.arange(count) % 2, channel_names=names))
    assert figure_bytes(axes.figure).startswith(b"\x89PNG") and not caplog.records
    assert tuple(text.get_text() for text in axes.get_legend().texts) == names
    assert axes.get_ylabel() == "y (nm)"
    assert (axes.viewLim.min <= points[:, :2].min(axis=0)).all()
    assert (axes.viewLim.max >= points[:, :2].max(axis=0)).all()


def test_the_contact_sheet_has_a_few_samples_of_each_class():
    points = np.repeat([[0, 0], [0, 100], [100, 0], [100, 100]], 8, axis=0) + np.random.default_rng(0).random((32, 2))
    samples = [Sample("blobs", points, label) for label in ("a", "a", "a", "b", None)]
    titles = [axes.get_title() for axes in contact_sheet(samples, KMeans(4), 0, per_class=2).axes]
    assert titles == [f"blobs\n{label}, 4 clusters" for label in ("a", "a", "b", "no label")]
