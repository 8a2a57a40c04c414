import json
import re

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from roifile import ROI_TYPE, ImagejRoi, roiwrite

import clusternet_ray as cn
from clusternet_ray.description.nanoclusters import Pattern
from clusternet_ray.errors import InputError
from clusternet_ray.readers.outline_files import read_outlines

PIXEL = 100
BOXES = [(10, 20, 50, 50), (60, 5, 90, 45), (20, 70, 110, 90)]  # left, top, right, bottom
OPTIONS = cn.ReadOptions(outline_pixel_size=PIXEL)


def corners(box):
    left, top, right, bottom = box
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def field(seed=0):
    """Three cells on a faint background. Whole nm put some localizations on the borders."""
    random = np.random.default_rng(seed)
    parts = [random.uniform(box[:2], box[2:], (600, 2)) for box in BOXES] + [random.uniform(0, (120, 100), (200, 2))]
    return np.round(np.concatenate(parts) * PIXEL)


def within(points, box):
    return points[((points >= np.multiply(box[:2], PIXEL)) & (points < np.multiply(box[2:], PIXEL))).all(axis=1)]


def write_field(files, name="field", seed=0):
    return files.text("x [nm],y [nm]\n" + "".join(f"{x},{y}\n" for x, y in field(seed)), f"{name}.csv")


def labels(kind=np.uint16):
    image = np.zeros((100, 120), kind)
    for number, (left, top, right, bottom) in enumerate(BOXES, 1):
        image[top:bottom, left:right] = number
    return image


def as_roi_set(path):
    roiwrite(path, [ImagejRoi.frompoints(corners(box), name=f"cell {n}") for n, box in enumerate(BOXES)])


def as_geojson(path):
    def feature(box, kind):
        geometry = {"type": "Polygon", "coordinates": [[*corners(box).tolist(), list(box[:2])]]}
        return {"type": "Feature", "geometry": geometry, "properties": {"objectType": kind}}

    features = [
        feature((0, 0, 120, 100), "annotation"),
        feature((11, 21, 13, 23), "detection"),
        *(feature(box, "cell") for box in BOXES),
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def as_napari(path):
    lines = [
        f"{number},polygon,{corner},0,{y - 0.5},{x - 0.5}\n"
        for number, box in enumerate(BOXES)
        for corner, (x, y) in enumerate(corners(box))
    ]
    path.write_text("index,shape-type,vertex-index,axis-0,axis-1,axis-2\n" + "".join(lines))


WRITERS = {
    "field.zip": as_roi_set,
    "field_RoiSet.zip": as_roi_set,
    "RoiSet.zip": as_roi_set,
    "field.geojson": as_geojson,
    "field_shapes.csv": as_napari,
    "field_cp_masks.png": lambda path: Image.fromarray(labels()).save(path),
    "field.png": lambda path: Image.fromarray(255 * (labels(np.uint8) > 0).astype(np.uint8)).save(path),
    "field.tif": lambda path: tifffile.imwrite(path, labels(np.int64)[None], compression="zlib"),
    "field_labels.tiff": lambda path: Image.fromarray(labels(np.float32)).save(path, compression="tiff_lzw"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_outline_is_a_sample_with_exactly_its_localizations(files, name):
    write_field(files)
    WRITERS[name](files.path(name))
    cohort = cn.read_dataset(files.folder, OPTIONS)
    assert (cohort.problems, cohort.passed_over, set(cohort.groups)) == ([], [], {"field"})
    assert sorted(own.points.tolist() for own in cohort.samples) == sorted(within(field(), b).tolist() for b in BOXES)
    areas = [(right - left) * (bottom - top) * PIXEL**2 for left, top, right, bottom in BOXES]
    assert sorted(Pattern.of(sample).window.size for sample in cohort.samples) == pytest.approx(sorted(areas))
    assert "--outline-pixel-size" in cn.inspect(files.folder)["problems"][0]
    assert len(cn.read_dataset(files.folder, cn.ReadOptions(ignore_outlines=True)).samples) == 1


@pytest.mark.parametrize("name", ["field.zip", "field.tif"])
@pytest.mark.parametrize("pixel", [10, 30, 55, 200, 1000])
def test_a_wrong_scale_stops_and_is_drawn(files, name, pixel):
    write_field(files)
    WRITERS[name](files.path(name))
    sheet = files.path(".out/sheet.png") if pixel == 200 else None
    found = cn.inspect(files.folder, reading=cn.ReadOptions(outline_pixel_size=pixel), sheet=sheet)
    assert "does not fit its outlines" in found["problems"][0]
    assert sheet is None or sheet.exists()
    trusting = cn.ReadOptions(outline_pixel_size=pixel, trust_outlines=True)
    assert not cn.inspect(files.folder, reading=trusting)["problems"]


def test_a_rendering_beside_a_field_is_no_label_image(files):
    write_field(files)
    Image.fromarray(np.histogram2d(*field().T, bins=64)[0].astype(np.uint8)).save(files.path("field.png"))
    assert len(cn.read_dataset(files.folder).samples) == 1
    assert "is no label image" in cn.inspect(files.folder, reading=OPTIONS)["problems"][0]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (255 * (labels() == 0), "has the background 255"),
        (2 - (labels() > 0), "has the background 2"),
        (np.pad(np.tile([[1, 1, 1, 1, 2], [1] * 5], (50, 80)), 1), "full of holes"),
    ],
)
def test_a_mask_that_would_give_wrong_cells_is_refused(files, mask, cause):
    write_field(files)
    Image.fromarray(mask.astype(np.uint8)).save(files.path("field.png"))
    assert cause in cn.inspect(files.folder, reading=OPTIONS)["problems"][0]


def test_a_manifest_names_the_outlines_and_no_field_may_lack_them(files):
    for seed, name in enumerate("ab"):
        write_field(files, name, seed)
    as_roi_set(files.path("drawn/cells.zip"))
    files.text("file,label,outlines\na.csv,x,drawn\\cells.zip\nb.csv,y,\n", "manifest.csv")
    assert "b.csv has no outlines" in cn.inspect(files.folder, reading=OPTIONS)["problems"][0]
    files.text("file,label,outlines\na.csv,x,drawn/cells.zip\nb.csv,y,drawn/cells.zip\n", "manifest.csv")
    cohort = cn.read_dataset(files.folder, OPTIONS)
    assert list(zip(cohort.names, cohort.groups, strict=True))[2:4] == [("a#cell 2", "a"), ("b#cell 0", "b")]
    cn.write_samples(cohort.samples, files.path(".written"))
    assert [own.outline for own in cn.read_dataset(files.path(".written")).samples] == [
        s.outline for s in cohort.samples
    ]


def test_lines_and_empty_outlines_are_reported(files):
    write_field(files)
    line = ImagejRoi.frompoints(corners(BOXES[0]), name="line")
    line.roitype = ROI_TYPE.POLYLINE
    others = [ImagejRoi.frompoints(corners(box), name="cell") for box in [*BOXES, (121, 0, 122, 1)]]
    roiwrite(files.path("field.zip"), [line, *others])
    cohort = cn.read_dataset(files.folder, OPTIONS)
    assert cohort.names == ["field#cell", "field#cell-3", "field#cell-4"]
    assert [re.search("area|localizations", reason)[0] for _, reason in cohort.skipped] == ["area", "localizations"]


def test_imagej_s_own_files(real_data):
    areas = {path.stem: read_outlines(path).outlines[0].area for path in (real_data / "outlines").glob("*.roi")}
    assert {name for name, area in areas.items() if area.is_empty} == {"multipoint", "polyline"}
    for name in areas.keys() - {"multipoint", "polyline"}:
        roi = ImagejRoi.fromfile(real_data / "outlines" / f"{name}.roi")
        assert areas[name].bounds == pytest.approx((roi.left, roi.top, roi.right, roi.bottom), abs=1)
    assert areas["oval"].area / areas["oval"].envelope.area == pytest.approx(np.pi / 4, abs=1e-3)
    assert len(shapely.get_rings(areas["composite-brush-donut"])) == 2


@given(st.integers(0, 10**6))
def test_a_label_image_and_its_polygons_agree_on_every_pixel(scratch, seed):
    image = np.random.default_rng(seed).integers(0, 4, (5, 6), dtype=np.uint8).repeat(5, axis=0).repeat(5, axis=1)
    Image.fromarray(image).save(scratch.path("labels.png"))
    rows, columns = np.indices(image.shape)
    for name, area in read_outlines(scratch.path("labels.png")).outlines:
        assert (shapely.contains_xy(area, columns + 0.5, rows + 0.5) == (image == int(name))).all()


@pytest.mark.parametrize("name", ["field.zip", "field.roi", "field.geojson", "field_shapes.csv", "field.png"])
@given(st.data())
def test_garbled_outlines_give_cells_or_a_message(scratch, name, data):
    path = scratch.path(f"{name}/{name}")
    write_field(scratch, f"{name}/field")
    path.unlink(missing_ok=True)
    WRITERS.get(name, ImagejRoi.frompoints(corners(BOXES[0])).tofile)(path)
    content = bytearray(path.read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(content[: data.draw(st.sampled_from([None, len(content) // 2]))])
    cohort = cn.read_dataset(path.with_name("field.csv"), OPTIONS)
    assert all(name in problem or "has no outlines" in problem for problem in cohort.problems)
    for sample in cohort.samples if not cohort.problems else ():
        assert shapely.dwithin(shapely.from_wkb(sample.outline), shapely.points(sample.points), 1e-3).all()


def test_outlines_need_nm_and_rule_out_splitting(files):
    files.text("x,y\n1,2\n3,4\n", "field.csv")
    as_roi_set(files.path("field.zip"))
    assert "must be known in nm" in cn.inspect(files.folder, reading=OPTIONS)["problems"][0]
    with pytest.raises(InputError, match="--split-by rules out"):
        cn.ReadOptions(outline_pixel_size=100, split_by="cell")
