"""Known layouts, and options that cannot apply."""

import numpy as np
import pytest

from clusternet_ray.cohort import read_dataset
from clusternet_ray.errors import InputError
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.reading import from_table

RIGHT = [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("Channel,X,Y,Xc,Yc,Xwc,Ywc\n647,9,9,8,8,1,2\nZ Rejected,7,7,7,7,7,7\n647,9,9,8,8,3,4", {}),
        ("Channel,X,Y,Xc,Yc,Phi,Link,Valid\n647,9,9,1,2,0,0,0\nZ REJECTED,7,7,7,7,0,0,1\n647,9,9,3,4,0,0,1", {}),
        ("Cat,X,Y,Xc,Yc,Phi,Link\n1,9,9,0.01,0.02,0,0\n9,7,7,7,7,0,0\n1,9,9,0.03,0.04,0,0", {"pixel_size": 100}),
        ("id,X,Y,Xc,Yc,Phi,Link,Valid\n1,9,9,1,2,0,0,0\n9,9,9,3,4,0,0,0", {}),
        ("x,y,x_drift_corr,y_drift_corr\n9,9,1,2\n9,9,3,4", {}),
        ("tid,itr,fnl,x,y\n1,3,False,7,7\n1,4,True,1,2\n2,3,True,3,4", {}),
        ("tid,itr,vld,x,y\n1,3,1,7,7\n1,4,1,1,2\n2,4,1,3,4\n3,9,0,7,7", {}),
        ("Channel Name,X,Y\n647,1,2\nz rejected,7,7\n647,3,4", {}),
        ("Channel Name,Xwc,Ywc,Color\n647,1,2,5\nZ Rejected,7,7,5\n647,3,4,5", {"channel_column": "Color"}),
        ("Cas3,X,Y,Xc,Yc,Valid\n1,9,9,0.01,0.02,0\n9,7,7,7,7,1\n1,9,9,0.03,0.04,1", {"pixel_size": 100}),
        ("X,Y,Xc,Yc\n9,9,1,2\n9,9,3,4", {}),
        ("x [nm],y [nm],x_corrected [nm],y_corrected [nm],sigma\n9,9,1,2,1\n9,9,3,4,1", {}),
        ("x,y,valid\n1,2,True\n7,7,False\n3,4,True", {}),
        ("x,y,valid\n1,2,0\n3,4,8", {}),
        ("x,y,Rejected\n1,2,0\n7,7,1\n3,4,0", {}),
        ("X Position,Y Position,FitOK,Label Set\n1,2,1,0\n7,7,0,0\n3,4,2,0", {}),
    ],
)
def test_the_corrected_positions_of_accepted_rows_are_read(files, content, options):
    assert files.points(files.text(content), **options) == RIGHT


def test_insight3_has_z_in_nm(files):
    path = files.text("Cas2\tX\tY\tXc\tYc\tZ\tZc\n1\t9\t9\t1\t2\t9\t-50\n1\t9\t9\t3\t4\t9\t50\n")
    assert files.points(path, pixel_size=160) == [[160, 320, -50], [480, 640, 50]]


@pytest.mark.parametrize(
    "column",
    [
        "fluo",
        "Dye",
        "Fluorophore name",
        "Label Set",
        "probe_id",
        "Cas3",
        "Channels",
        "ChannelNum",
        "wavelength",
        "laser",
    ],
)
def test_dyes_are_never_pooled_unasked(files, column):
    path = files.text(f"{column},x,y\n1,1,2\n2,7,7\n1,3,4\n")
    assert "Choose one with --channel" in files.problem(path)
    assert files.points(path, channels="1") == RIGHT


def test_a_channel_needs_a_file_with_channels_unless_it_is_a_models(files):
    assert "--channel 1 cannot apply" in files.problem(files.text(), channels="1")
    assert files.points(files.text(), channels="all") == RIGHT
    assert read_dataset(files.text(), ReadOptions(channels="1").for_new_data(ReadOptions())).samples


@pytest.mark.parametrize(
    "options",
    [{"unit": "um"}, {"unit": "px"}, {"pixel_size": 130}, {"z_unit": "um"}, {"background": "0", "split_by": "cell"}],
)
def test_an_option_that_applies_to_none_of_the_data_is_an_error(files, options):
    flag = f"--{next(iter(options)).replace('_', '-')}"
    (problem,) = read_dataset(files.text("x [nm],y [nm],cell\n1,2,1\n"), ReadOptions(**options)).problems
    assert problem.startswith(flag)
    with pytest.raises(InputError, match=flag):
        from_table({"x [nm]": [1], "y [nm]": [2], "cell": [1]}, options=ReadOptions(**options))


def test_a_pixel_size_may_not_contradict_the_file(files):
    path = files.picasso(x=[1.0], y=[2.0])
    assert "130 nm" in read_dataset(path, ReadOptions(pixel_size=160)).problems[0]
    assert not read_dataset(path, ReadOptions(pixel_size=130, unit="px")).problems


def test_an_option_may_be_for_some_of_the_files(files):
    files.text("x [nm],y [nm]\n1000,2000\n", "a.csv")
    files.text("x,y\n1,2\n", "b.csv")
    dataset = read_dataset(files.folder, ReadOptions(unit="um"))
    assert (dataset.problems, [s.points.tolist() for s in dataset.samples]) == ([], [[[1000, 2000]]] * 2)


@pytest.mark.parametrize(
    ("name", "options", "count", "mean"),
    [
        ("nstorm5.txt", {"unit": "nm", "channels": "all"}, 9, [5923.91, 3557.16, -63.13]),
        ("insight3.txt", {"unit": "px", "pixel_size": 160}, 12, [5715.77, 3578.87]),
        ("minflux_two_dyes.csv", {"unit": "nm", "channels": "1"}, 6, [5274.05, 3670.77]),
    ],
)
def test_awkward_files(real_data, name, options, count, mean):
    dataset = read_dataset(real_data / "awkward" / name, ReadOptions(**options))
    (sample,) = dataset.samples
    assert (dataset.problems, len(sample.points)) == ([], count)
    assert sample.points.mean(axis=0) == pytest.approx(mean, abs=0.01)


RAW = np.random.default_rng(0).uniform(0, 1000, (100, 2))
CENTRES = RAW // 250 * 250 + 125


@pytest.mark.parametrize("pattern", ["{}c", "{}_corrected"])
def test_a_second_position_is_used_only_if_it_could_be_a_correction(pattern):
    def read(second):
        columns = dict(zip(("x", "y", *map(pattern.format, "xy")), np.c_[RAW, second].T, strict=True))
        return from_table(columns)[0].points.tolist()

    drifted = RAW + np.linspace(0, 80, 100)[:, None]
    assert read(drifted) == drifted.tolist()
    assert read(CENTRES) == read(RAW * 0) == read(RAW * np.nan) == RAW.tolist()
    for other in (RAW * 130, RAW[::-1], np.r_[CENTRES[:40], RAW[40:]]):
        with pytest.raises(InputError, match="--x and --y"):
            read(other)


@pytest.mark.parametrize("header", ["channel,xc,yc", "channel,xw,yw", "Cas9,a,b", "channel,a,xc,yc,phi,link"])
def test_weak_signs_of_a_program_imply_no_unit(header):
    assert from_table({name: [1.0] for name in ["x", "y", *header.split(",")]})[0].unit is None


def test_a_wavelength_that_is_measured_for_each_molecule_is_no_channel():
    assert len(from_table({"x": RAW[:, 0], "y": RAW[:, 1], "wavelength": 600 + RAW[:, 0] / 10})[0].points) == 100
