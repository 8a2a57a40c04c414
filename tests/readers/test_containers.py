"""Archives, arrays and the general HDF5 and MATLAB layouts."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from clusternet_ray.cohort import Cohort

POINTS = [[100.0, 200.0], [300.0, 400.0], [500.0, 600.0]]
X, Y = np.array(POINTS).T
CSV = b"x [nm],y [nm]\n100,200\n300,400\n500,600\n"


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def written(files, content, name="table.bin"):
    files.path(name).write_bytes(content)
    return files.path(name)


def smlm(tables, headers=("frame", "x", "y", "patch"), **form):
    """`tables` are (channel, offsets). Each holds POINTS, in µm."""
    rows = np.zeros(3, [("frame", "<u4"), ("x", "<f8"), ("y", "<f8"), ("patch", "u1", (2, 2))])
    rows["x"], rows["y"] = X / 1000, Y / 1000
    form = {"type": "table", "mode": "binary", "headers": headers, "shape": [1, "1", 1, [2, 2]]} | form
    form = {"dtype": ["uint32", "float64", "float64", "uint8"], "units": ["frame", "um", "um", ""]} | form
    entries = [
        {"name": f"{number}.bin", "type": "table", "format": "f", "rows": 3, "channel": channel, "offset": offsets}
        for number, (channel, offsets) in enumerate(tables)
    ]
    manifest = {"formats": {"f": form}, "files": [*entries, {"name": "view.png", "type": "image"}]}
    return zipped({"manifest.json": json.dumps(manifest), **{entry["name"]: rows.tobytes() for entry in entries}})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cell.csv.gz", gzip.compress(CSV)),
        ("cell.csv.bz2", bz2.compress(CSV)),
        ("cell.csv.xz", lzma.compress(CSV)),
        ("cell.zip", zipped({"../a/b.csv": CSV, "__MACOSX/a/._b.csv": "x", "b_metadata.txt": "x", "a/view.png": "x"})),
        ("cell.smlm", smlm([("default", {})])),
    ],
)
def test_a_packed_table_reads_like_the_plain_one(files, name, content):
    [sample] = Cohort.find(written(files, content, name)).samples
    assert (sample.name, sample.unit, sample.points.round(6).tolist()) == ("cell", "nm", POINTS)


def test_a_zipped_picasso_file_keeps_its_pixel_size(files):
    locs = files.picasso(x=X / 130, y=Y / 130)
    archive = zipped({"locs.hdf5": locs.read_bytes(), "locs.yaml": locs.with_suffix(".yaml").read_bytes()})
    assert files.points(written(files, archive, "elsewhere/locs.zip")) == POINTS


def test_the_tables_of_a_smlm_file_are_channels_with_their_offsets(files):
    path = written(files, smlm([("647", {}), ("561", {"x": -1})]))
    assert "'561', '647'" in files.problem(path)
    assert files.points(path, channels="561") == [[x - 1000, y] for x, y in POINTS]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(CSV + b"1,1\n" * 14_000_000, 6), "unpacks to more than 50 MB"),
        (zipped({"a.csv": b"0" * 60_000_000}), "unpacks to more than 50 MB"),
        (zipped({"a.csv": CSV, "b.csv": CSV}), "holds the files 'a.csv', 'b.csv'"),
        (zipped({"a.csv.gz": gzip.compress(CSV)}), "another archive"),
        (zipped({"a.roi": b"Iout"}), "ImageJ outlines"),
        (zipped({"a.csv": CSV})[:40], "damaged"),
        (gzip.compress(CSV)[:-10], "damaged"),
        (smlm([("a", {})], dtype=["uint32", "float32", "float32", "uint8"]), "another size"),
        (smlm([("a", {})], dtype=["O"] * 4), "not numbers"),
        (smlm([("a", {})], units=["", "inch", "inch", ""]), "no unit that clusternet knows"),
        (b"M425\x01\0\0\0\x06\0\0\0", "export the molecule list"),
        (pickle.dumps({"x": [1.0]}), "Python pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(files, content, cause):
    assert cause in files.problem(written(files, content))


def test_a_folder_of_a_programs_own_files_says_how_to_export_them(files):
    written(files, b"\1\0\0\0", "cell.locb")
    assert "In NimOS or CODI, export" in Cohort.find(files.folder).problems[0]


def minflux(is_flat):
    """Two iterations for each of POINTS, and one localization that is not valid."""
    final = np.column_stack([[*X, 9e3], [*Y, 9e3], np.zeros(4)]) * 1e-9
    both = np.stack([final + 5e-8, final], axis=1)
    if is_flat:
        rows = np.zeros(8, [("vld", "?"), ("fnl", "?"), ("itr", "i4"), ("tid", "u4"), ("loc", "f8", 3)])
        rows["loc"], rows["itr"], rows["fnl"], rows["vld"] = (
            both.reshape(8, 3),
            [0, 1] * 4,
            [0, 1] * 4,
            [1] * 6 + [0, 0],
        )
    else:
        rows = np.zeros(4, [("itr", [("loc", "f8", 3), ("efo", "f8")], 2), ("tid", "u4"), ("vld", "?")])
        rows["itr"]["loc"], rows["vld"] = both, [1, 1, 1, 0]
    return rows


@pytest.mark.parametrize("is_flat", [False, True])
def test_minflux_gives_the_last_iteration_of_its_valid_rows_in_nm(files, is_flat):
    rows = minflux(is_flat)
    np.save(files.path("a.npy"), rows)
    fields = {name: rows[name] for name in rows.dtype.names}
    if not is_flat:
        fields["itr"] = {name: rows["itr"][name] for name in ("loc", "efo")}
    scipy.io.savemat(files.path("a.mat"), fields)
    assert files.points(files.path("a.npy")) == files.points(files.path("a.mat")) == POINTS


def test_a_numpy_file_is_never_unpickled(files):
    np.save(files.path("a.npy"), np.array([{"x": 1}], dtype=object))
    assert "could run code" in files.problem(files.path("a.npy"))


@pytest.mark.parametrize(
    "variables",
    [
        {"x": X, "y": Y, "pixel": 100, "comment": "text"},
        {"data": {"X": X[:, None], "Y": Y[:, None], "info": {"a": 1}}, "settings": {"a": 1, "b": 2}},
        {"each": np.rec.fromarrays([X, Y], names="x,y")},
        {"matrix": np.array(POINTS), "pixel": 100, "exposure": 20},
        {"data": {"locs": {"x": X, "y": Y}}},
    ],
)
def test_matlab_variables_with_x_and_y(files, variables):
    scipy.io.savemat(files.path("a.mat"), variables)
    assert files.points(files.path("a.mat")) == POINTS


def test_columns_that_could_be_misread_are_not_guessed(files):
    np.save(files.path("a.npy"), np.column_stack([[1, 2, 3], X + 0.5, Y + 0.5]))
    assert "--x and --y" in files.problem(files.path("a.npy"))
    scipy.io.savemat(files.path("a.mat"), {"x": X, "y": Y, "z": X[:2]})
    assert "different lengths" in files.problem(files.path("a.mat"))
    scipy.io.savemat(files.path("a.mat"), {"loc": np.array(POINTS), "tid": X})
    assert (files.points(files.path("a.mat")), files.sample(files.path("a.mat")).unit) == (POINTS, None)


def test_two_matlab_structs_with_x_and_y_are_not_chosen_between(files):
    scipy.io.savemat(files.path("a.mat"), {"raw": {"x": X, "y": Y}, "corrected": {"x": X, "y": Y}})
    assert "several tables" in files.problem(files.path("a.mat"))


def test_storm_analysis_adds_the_drift_and_has_z_in_micrometres(files):
    with h5py.File(files.path("a.hdf5"), "w") as file:
        file.attrs.update(pixel_size=100.0, movie_l=11)
        for frame, drift in ((10, 1.0), (2, 0.0)):
            group = file.create_group(f"fr_{frame}")
            group.update(x=[1.0], y=[2.0], z=[0.1])
            group.attrs.update(dx=drift, dy=-drift, dz=drift)
        file.create_group("fr_3")
    assert files.points(files.path("a.hdf5")) == [[100, 200, 100], [200, 100, 1100]]


def test_pyme_s_fit_results_and_matlab_s_newer_structs(files):
    rows = np.zeros(3, [("tIndex", "i4"), ("fitResults", [("x0", "f4"), ("y0", "f4")]), ("fitError", [("x0", "f4")])])
    rows["fitResults"]["x0"], rows["fitResults"]["y0"] = X, Y
    with h5py.File(files.path("a.h5r"), "w") as file:
        file["FitResults"] = rows
    with h5py.File(files.path("a.mat"), "w", userblock_size=512) as file:
        file.update({"data/x": X[None], "data/y": Y[None], "data/pixel": [[100]]})
    with files.path("a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert files.points(files.path("a.h5r")) == files.points(files.path("a.mat")) == POINTS
    assert files.sample(files.path("a.h5r")).unit == "nm"


def test_pandas_table_format_is_read_without_pickle(files):
    rows = np.zeros(3, [("index", "i8"), ("values_block_0", "f4", 2)])
    rows["values_block_0"] = np.array(POINTS)[:, ::-1] / 130
    with h5py.File(files.path("locs.hdf5"), "w") as file:
        file["locs/table"] = rows
        file["locs"].attrs["pandas_type"] = "frame_table"
        file["locs/table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(["y", "x"], 0))
    np.testing.assert_allclose(files.points(files.path("locs.hdf5"), pixel_size=130), POINTS, rtol=1e-6)


def as_npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


@given(
    st.sampled_from([gzip.compress(CSV), zipped({"a.csv": CSV}), smlm([("a", {})]), as_npy(minflux(True))]), st.data()
)
def test_a_container_that_is_cut_short_or_garbled_gives_its_table_or_a_message(scratch, content, data):
    place = data.draw(st.integers(0, len(content) - 1))
    is_checked = not content.startswith(b"\x93NUMPY")  # which has no checksum
    rest = bytes([content[place] ^ 0x55]) + content[place + 1 :] if is_checked and data.draw(st.booleans()) else b""
    reading = scratch.reading(written(scratch, content[:place] + rest))
    assert reading.problems or reading.samples[0].points.round(6).tolist() == POINTS


JUNK = st.recursive(st.none() | st.integers(-5, 10**12) | st.text(max_size=4), lambda own: st.lists(own, max_size=4))


@given(st.dictionaries(st.sampled_from(["shape", "dtype", "mode", "columns"]), JUNK, min_size=1))
def test_any_smlm_manifest_gives_its_table_or_a_message(scratch, form):
    reading = scratch.reading(written(scratch, smlm([("a", {})], **form)))
    assert reading.problems or reading.samples[0].points.round(6).tolist() == POINTS


@given(
    st.sampled_from(",;\t"),
    st.sampled_from(["Area|12", "Total localizations: 3", "3 localizations"]),
    st.lists(st.sampled_from(["ROI width|7000", "Saved by SMoLR", "", "1"]), max_size=5),
)
def test_notes_below_a_table_are_left_out_and_reported(scratch, separator, first, notes):
    text = "\n".join(["id|x|y", "1|100|200", "2|300|400", "3|500|600", first, *notes]).replace("|", separator)
    reading = scratch.reading(scratch.text(text))
    assert reading.samples[0].points.tolist() == POINTS
    assert f"left out {1 + len(list(filter(None, notes)))} line" in reading.notes[0]


@given(st.integers(1, 14))
def test_a_last_row_that_is_cut_short_is_no_note(scratch, length):
    text = "dye,x,y\nAlexa 647,100,200\nAlexa 647,300,400\n" + "Alexa 647,500,600"[:length]
    reading = scratch.reading(scratch.text(text))
    assert reading.problems or "without finite coordinates" in reading.notes[0]
