import csv
import subprocess
import sys

import h5py
import numpy as np
import pyarrow as pa
import pytest
import scipy.io

from clusternet_ray.cohort import read_dataset
from clusternet_ray.inspection import inspect
from clusternet_ray.readers.options import ReadOptions


def test_real_files_give_their_known_count_and_mean(real_data):
    with (real_data / "formats/expected.csv").open() as file:
        expected = list(csv.DictReader(file))
    assert expected
    for row in expected:
        (sample,) = inspect(real_data / "formats" / row["file"])["samples"]
        assert sample["localizations"] == int(row["localizations"])
        assert sample["mean"] == pytest.approx([float(row["mean_x_nm"]), float(row["mean_y_nm"])], abs=0.01)


def test_real_fields_split_into_their_picks_and_cells(real_data, files):
    formats = real_data / "formats"
    assert len(files.samples(formats / "raw_movie_locs_picked.hdf5", split_by="group")) == 9
    cells = files.samples(formats / "segmented_field.parquet", split_by="pred_label", background=0, channels="all")
    assert [cell.channel_names for cell in cells] == [("egfr", "ereg")] * 11
    assert "holds no localizations" in files.problem(formats / "decode_dstorm_data_empty.h5")


def test_real_datasets_have_their_labels_and_groups(real_data):
    assert set(inspect(real_data / "origami")["classes"].values()) == {35}
    cells = inspect(real_data / "cells/dye.csv")
    assert (len(cells["samples"]), len(cells["groups"]), cells["problems"]) == (359, 10, [])


RAPIDSTORM = (
    '# <localizations><field identifier="Position-0-0" unit="nanometer"/>'
    '<field identifier="Position-0-0-uncertainty" unit="nanometer"/><field identifier="ImageNumber-0-0" unit="frame"/>'
    '<field identifier="Position-1-0" unit="micrometer"/></localizations>\n1e+003 9 0 2\n3000 9 1 4\n'
)
VENDORS = {
    "ThunderSTORM": '"id,""x [um]"",""y [µm]"",""sigma [um]"""\n1.0\t1\t2\t0.1\n2.0\t3\t4\t0.1\n',
    "ONI NimOS": "Channel,Frame,X (pix),Y (pix),X precision (nm),X (nm),Y (nm),Z (nm),Photons,Background\n"
    "0,1,8,9,7,1000,2000,0,5,5\n0,2,8,9,7,3000,4000,0,5,5\n",
    "ONI CODI": "# x[nm],y[nm],frameIndex[],channelIndex[],variance_x[nm^2]\n1000,2000,1,0,9\n3000,4000,2,0,9\n",
    "Zeiss Elyra": "First Frame\tPosition X [nm]\tPosition Y [nm]\tZ Slice\r\n1\t1000\t2000\t1\r\n1\t3000\t4000\t2\r\n"
    "\0\r\r\nVoxelSizeX : 0.097 µm\r\r\n",
    "rapidSTORM": RAPIDSTORM,
    "Nikon N-STORM": "Channel Name\tX\tY\tXc\tYc\tZc\tXwc\tYwc\n647\t1\t1\t2\t2\t0\t1000\t2000\n"
    "Z Rejected\t1\t1\t2\t2\t900\t3\t3\n647\t1\t1\t2\t2\t0\t3000\t4000\n",
    "Bruker Vutara": "probe,psfx,psfy,x,y,z,valid\n0,1,1,1000,2000,0,1\n1,1,1,5,5,5,0\n0,1,1,3000,4000,0,1\n",
}


@pytest.mark.parametrize("vendor", VENDORS)
def test_text_formats_are_recognised_by_content(files, vendor):
    reading = files.reading(files.text(VENDORS[vendor], "export.xls", "cp1252"))
    (sample,) = reading.samples
    assert (reading.rows[0].format, sample.unit, sample.points.tolist()) == (vendor, "nm", [[1000, 2000], [3000, 4000]])


def test_a_square_of_known_size_keeps_it_and_z_is_not_scaled_with_the_pixels(files):
    sample = files.sample(files.picasso(x=[0.0, 2, 2, 0], y=[0.0, 0, 2, 2], z=[-50.0, 50, 0, 0], sx=[9.0] * 4))
    assert np.ptp(sample.points, axis=0).tolist() == [260, 260, 100]
    assert (sample.points / sample.file_scale)[1].tolist() == [2, 0, 50]


@pytest.mark.parametrize("yaml", [None, "Box size: 7", "Pixelsize: [", "Pixelsize: 0"])
def test_a_missing_pixel_size_is_never_passed_over(files, yaml):
    path = files.picasso(yaml, x=[1.0], y=[2.0])
    assert "locs.yaml" in files.problem(path)
    assert files.points(path, pixel_size=100) == [[100, 200]]
    assert files.sample(path, unit="px").unit == "px"


def test_the_side_file_beats_the_option(files):
    path = files.picasso("Shape: !!python/tuple [1, 2]\nPixelsize: 130", x=[1.0], y=[2.0])
    reading = files.reading(path, pixel_size=100)
    assert reading.samples[0].points.tolist() == [[130, 260]]
    assert "130 nm" in reading.notes[0]


def test_picks_split_a_file_only_when_asked(files):
    path = files.picasso(x=[1.0, 2, 3], y=[1.0, 2, 3], group=[0, 1, 1])
    assert len(files.sample(path).points) == 3
    assert [(s.name, len(s.points)) for s in files.samples(path, split_by="group")] == [("locs#0", 1), ("locs#1", 2)]


@pytest.mark.parametrize(("unit", "first"), [("px", [127, 234, 5]), ("nm", [1, 2, 5])])
def test_decode_pixels_need_not_be_square(files, unit, first):
    with h5py.File(files.path("fit.h5"), "w") as file:
        file["data/xyz"] = [[1.0, 2, 5], [3, 4, 6]]
        file["data/bg_cr"] = h5py.Empty("f4")
        file.create_group("meta").attrs.update(xy_unit=unit, px_size=[127.0, 117.0])
    assert files.points(files.path("fit.h5"))[0] == first


def test_smap_in_both_matlab_versions(files):
    loc = {"xpix": [[9.0, 9]], "xnm": [[1.0, 3]], "ynm": [[2.0, 4]], "channel": [[0.0, 0]]}
    with h5py.File(files.path("new_sml.mat"), "w", userblock_size=512) as file:
        file.create_group("saveloc/loc").update(loc)
    scipy.io.savemat(files.path("old_sml.mat"), {"saveloc": {"loc": loc}})
    for name in ("new_sml.mat", "old_sml.mat"):
        assert files.points(files.path(name)) == [[1, 2], [3, 4]]


def test_particle_files_are_one_class_each_and_hold_independent_samples(files):
    for name in ("T", "grid"):
        particles = np.empty((1, 3), dtype=object)
        particles[0] = [{"points": np.full((i + 2, 2), i + 1.0), "sigma": np.ones((i + 2, 1))} for i in range(3)]
        scipy.io.savemat(files.path(f"{name}.mat"), {"Particles": particles})
    assert scipy.io.loadmat(files.path("T.mat"))["Particles"][0, 1][0][0][0].shape == (3, 2)
    samples = read_dataset(files.folder, ReadOptions(pixel_size=130)).samples
    assert [(s.label, s.group, len(s.points)) for s in samples] == [
        (label, None, size) for label in ("T", "grid") for size in (2, 3, 4)
    ]
    assert samples[1].points[0].tolist() == [260, 260]


def test_parquet_with_nulls_text_and_metadata(files):
    columns = {"x": [1, None, 3], "y": ["2", "0", "4"], "channel": pa.array(["a", None, "a"]).dictionary_encode()}
    reading = files.reading(files.parquet({"nested": [{"a": 1, "b": 2}] * 3} | columns, simulated="true"))
    assert reading.samples[0].points.tolist() == [[1, 2], [3, 4]]
    assert reading.samples[0].simulated
    assert reading.notes == ["table: left out 1 of 3 rows without finite coordinates"]


@pytest.mark.parametrize("start", [b"", b"PAR1", b"\x89HDF\r\n\x1a\n", b"MATLAB 5.0", b"PK\x03\x04", b"II*\0\x08\0"])
def test_damaged_files_give_a_problem(files, start):
    files.path("bad.dat").write_bytes(start * 3)
    assert "xport it" in files.problem(files.path("bad.dat"))


def test_other_hdf5_files_are_named_as_unknown(files):
    with h5py.File(files.path("movie.h5"), "w") as file:
        file["image"] = [1]
    assert "without a table of x and y" in files.problem(files.path("movie.h5"))


def test_files_beyond_the_limit_are_refused(files, monkeypatch):
    monkeypatch.setattr("clusternet_ray.readers.table.MAX_LOCALIZATIONS", 1)
    for path in (files.text(), files.parquet(), files.picasso(x=[1.0, 2], y=[1.0, 2])):
        assert "the limit is 1 per file" in files.problem(path)


def test_options_and_parquet_import_nothing_heavy(files):
    files.parquet({"x": [1.0, None, 2.0], "y": [1, 2, 3], "channel": ["a", "b", "b"]}, label="one")
    script = f"""
import sys
from clusternet_ray.readers.options import ReadOptions
assert "numpy" not in sys.modules
from clusternet_ray.cohort import read_dataset
assert read_dataset({str(files.folder)!r}, ReadOptions(channels=("all",))).samples
print(*{{"pandas", "polars", "h5py", "scipy", "yaml", "bs4"}} & sys.modules.keys())
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""


def test_picasso_has_its_own_copy_of_the_side_file(files):
    path = files.picasso(None, x=[1.0, 1], y=[2.0, 2], z=[5.0, 6], lpz=[20.0, 40])
    with h5py.File(path, "a") as file:
        file["metadata"] = '[{"Pixelsize": 130}, {"Pixelsize": 108}, {"Box size": 7}]'
    assert files.points(path, filters=("precision_z<=30",)) == [[108, 216, 5]]
    files.text("Pixelsize: 100", "locs.yaml")
    assert files.points(path)[0] == [100, 200, 5]


@pytest.mark.parametrize(
    ("meta", "first"),
    [
        ('"px", "px_size": [127.0, 117.0]', [127, 234, 5]),
        ('"px", "px_size": [127.0, 117.0, 10.0]', [127, 234, 50]),
        ('"nm", "px_size": null', [1, 2, 5]),
    ],
)
def test_decode_csv_states_its_unit_above_the_header(files, meta, first):
    content = '# DECODE EmitterSet\n# {"version": "v0.10"}\n# {"xy_unit": ' + meta + "}\nx,y,z\n1,2,5\n3,4,6\n"
    sample = files.sample(files.text(content))
    assert (sample.unit, sample.points[0].tolist()) == ("nm", first)
    assert "damaged DECODE header" in files.problem(files.text(content.replace("}", "")))


def test_smap_widths_are_found_and_joined_acquisitions_not_pooled_unasked(files):
    loc = {"xnm": [1.0, 3], "ynm": [2.0, 4], "PSFxnm": [99.0, 300], "PSFxpix": [1.0, 3], "filenumber": [1.0, 2]}
    scipy.io.savemat(files.path("two_sml.mat"), {"saveloc": {"loc": loc}})
    reading = files.reading(files.path("two_sml.mat"), filters=("psf_width=75..200",))
    assert reading.samples[0].points.tolist() == [[1, 2]]
    assert "joins several acquisitions" in files.problem(files.path("two_sml.mat"))
    assert len(files.samples(files.path("two_sml.mat"), split_by="filenumber")) == 2
    assert len(files.points(files.path("two_sml.mat"), filters=("filenumber=1..2",))) == 2
    scipy.io.savemat(files.path("sites_sml.mat"), {"saveloc": {"loc": loc | {"site": [7.0, 8]}}})
    assert len(files.samples(files.path("sites_sml.mat"), split_by="site")) == 2
    scipy.io.savemat(files.path("colours_sml.mat"), {"saveloc": {"loc": loc | {"channel": [1.0, 2]}}})
    assert files.sample(files.path("colours_sml.mat"), channels="all").channel_names == ("1", "2")


def test_particles_are_found_by_field_name_and_take_a_given_unit(files):
    particles = np.empty((1, 1), dtype=object)
    particles[0, 0] = {"translation": [[9.0, 9]], "coords": [[1.0, 2], [3, 4]]}
    scipy.io.savemat(files.path("T.mat"), {"Particles": particles})
    sample = files.sample(files.path("T.mat"), unit="nm")
    assert (sample.unit, sample.points.tolist()) == ("nm", [[1, 2], [3, 4]])


def test_camera_counts_are_not_photons(files):
    content = "x [nm],y [nm],sigma [nm],intensity [ADU]\n1,2,9,50\n3,4,9,500\n"
    assert "no column for --filter" in files.problem(files.text(content), filters=("photons<=100",))
    assert files.points(files.text(content), filters=("intensity<=100",)) == [[1, 2]]
    assert files.points(files.text(content.replace("ADU", "photon")), filters=("photons<=100",)) == [[1, 2]]


def test_vutara_channels_under_their_other_name(files):
    path = files.text("image-ID,vis-probe,photon-count,x,y,valid\n0,0,9,1,2,1\n0,1,9,3,4,1\n0,1,9,5,6,0\n")
    sample = files.sample(path, channels=("1",))
    assert (sample.unit, sample.points.tolist()) == ("nm", [[3, 4]])


def test_rapidstorm_axial_precision(files):
    names = ("Position-0-0", "Position-1-0", "Position-2-0-uncertainty")
    fields = "".join(f'<field identifier="{name}" unit="nanometer"/>' for name in names)
    path = files.text(f"# <localizations>{fields}</localizations>\n1 2 20\n3 4 40\n")
    assert files.points(path, filters=("precision_z<=30",)) == [[1, 2]]
