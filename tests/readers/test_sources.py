import pickle
import unicodedata
import zipfile

import numpy as np
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from clusternet_ray.cohort import Cohort
from clusternet_ray.inspection import inspect
from clusternet_ray.storage import write_table

LABELS = ["1", "01", "NA", "<b>", "=1+1", "'=x", "../x", "CD4+", 'a "b", c', "腫瘍", "#1", "-ve"]


def find_sources(data):
    cohort = Cohort.find(data)
    return cohort.sources, cohort.problems


def labels(data):
    sources, problems = find_sources(data)
    assert problems == []
    return {source.name: source.label for source in sources}


def test_subfolders_label_and_names_are_unique(files):
    for name in ("a/one.csv", "a/deep/two.csv", "b/one.csv", "b/one.txt", "loose.1.csv"):
        files.text(name=name)
    expected = {"a/one": "a", "b/one.csv": "b", "b/one.txt": "b", "loose.1": None, "two": "a"}
    assert labels(files.folder) == expected
    sources, _ = find_sources(files.folder)
    assert pickle.loads(pickle.dumps(sources)) == sources


def test_side_files_and_our_own_outputs_are_not_samples(files):
    files.text(name="cell.csv")
    for name in (".DS_Store", "._cell.csv", "README.txt", "cell-protocol.txt", "cell.yaml", "__MACOSX/a.csv"):
        files.text("?", name)
    files.text("", "study/.clusternet-study")
    files.text(name="study/trials.csv")
    files.text("sample,predicted,p_a\ncell,a,1\n", "results.csv")
    files.path("loop").symlink_to(files.folder)
    assert labels(files.folder) == {"cell": None}


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["train", "test", "train", "test"], ["T", "T", "L", "L"]),
        (["all"] * 4, ["T", "T", "L", "L"]),
        (["tee", "tee", "ell", "ell"], ["tee", "tee", "ell", "ell"]),
    ],
)
def test_subfolders_win_unless_they_cut_across_the_metadata(files, folders, expected):
    for number, (folder, label) in enumerate(zip(folders, "TTLL", strict=True)):
        files.parquet(name=f"{folder}/{number}.parquet", label=label)
    assert list(labels(files.folder).values()) == expected


def test_a_file_in_another_class_folder_is_a_problem(files):
    for name, label in (("T/a", "T"), ("T/b", "L"), ("L/c", "L")):
        files.parquet(name=f"{name}.parquet", label=label)
    assert ["b.parquet is labelled 'L'" in problem for problem in find_sources(files.folder)[1]] == [True]


def test_a_label_without_a_map_is_its_number(files):
    assert labels(files.parquet(gt_label="2", gt_label_map="null")) == {"table": "2"}


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_labels_stay_text_and_beat_the_metadata(files, kind):
    rows = [(files.parquet(name=f"{i:02}.parquet", label="own").name, label) for i, label in enumerate(LABELS)]
    if kind == "csv":
        write_table(files.path("manifest.csv"), ["file", "label"], rows)
    else:
        rows = [row for row in rows if row[1] != "'=x"] + [(rows[5][0], "x")]
        with xlsxwriter.Workbook(files.path("manifest.xlsx"), {"strings_to_formulas": False}) as workbook:
            sheet = workbook.add_worksheet()
            for place, row in enumerate([("file", "label"), *rows]):
                sheet.write_row(place, 0, row)
    assert labels(files.folder) == {file[:2]: label for file, label in rows}


@given(
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from([[], [["File list"], []], [["Exported", "today"]]]),
    label=st.sampled_from(["é", "Gewöhnlich", "5 µM", "Ñandú–ß"]),
)
def test_manifests_as_people_save_them(scratch, separator, encoding, newline, title, label):
    first, second = scratch.text(name="Zellen ä/a.csv"), scratch.text(name="Zellen ä/b.csv")
    rows = [
        *title,
        [" File", "LABEL ", "Group", "Split"],
        ["Zellen ä\\a.csv ", f" {label}", "01", "Reserved"],
        ["", "", "", ""],
        ["./zellen ä/B.CSV", "b", "1"],
    ]
    sources, problems = find_sources(scratch.text(newline.join(map(separator.join, rows)), "list.csv", encoding))
    assert problems == []
    assert [(s.path, s.label, s.group, s.reserved) for s in sources] == [
        (first, label, "01", True),
        (second, "b", "1", False),
    ]


@given(label=st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_any_label_survives_a_utf8_manifest(scratch, label):
    label = unicodedata.normalize("NFC", f"a{label}")
    quoted = label.replace('"', '""')
    assert labels(scratch.text(f'file,label\n{scratch.text().name},"{quoted}"\n', "list.csv")) == {"table": label}


def test_all_of_a_manifests_problems_come_at_once(files):
    for name in "abcd":
        files.text(name=f"{name}.csv")
    rows = (
        "file,label,patient,split\na.csv,x,p1,\nb.csv,X,,\na.csv,x,p1,\ngone.csv,x,p1,\nc.csv,x,p1,test\nd.csv,x,y,,z"
    )
    problems = find_sources(files.text(rows, "list.csv"))[1]
    causes = ["line 4, lists 'a.csv' again", "'gone.csv'", "'test'", "more values", "no group on line 3", "'x', 'X'"]
    assert [cause in problem for cause, problem in zip(causes, problems, strict=True)] == [True] * 6


def test_a_folders_manifest_is_never_passed_over_nor_are_files_it_omits(files):
    files.text(name="a.csv")
    files.text(name="b.csv")
    manifest = files.text("file,label\na.csv,x\n", "manifest.csv")
    assert "does not list 'b.csv'" in find_sources(files.folder)[1][0]
    assert labels(manifest) == {"a": "x"}
    manifest.rename(files.path("labels.csv"))
    assert "labels.csv is a manifest" in find_sources(files.folder)[1][0]


def test_localizations_with_a_file_column_are_no_manifest(files):
    assert labels(files.text("file,x,y\nmovie.tif,1,2\n")) == {"table": None}


def test_missing_or_empty_data_is_a_problem(files):
    assert "holds no localization files" in find_sources(files.folder)[1][0]
    assert "does not exist" in find_sources(files.folder / "gone")[1][0]


@pytest.mark.parametrize(
    "pattern",
    ["{split}/{label}", "{label}/{split}", "export/{split}/csv/{label}", "all/{label}", "fold1/{split}/{label}"],
)
@pytest.mark.parametrize("splits", [("train", "test"), ("Training set", "unseen"), ("fold_1", "Fold 2")])
@pytest.mark.parametrize("patients", [False, True])
def test_split_and_wrapper_folders_name_neither_classes_nor_groups(files, pattern, splits, patients):
    if "unseen" in splits and not pattern.endswith("{label}"):
        splits = ("Training set", "held-out")
    expected = {}
    for number, (split, label) in enumerate((split, label) for split in splits for label in "ab"):
        group = f"p{number}" if patients else None
        files.text(name=f"{pattern.format(split=split, label=label)}/{group or '.'}/{number}.csv")
        expected[str(number)] = (label, group)
    assert {source.name: (source.label, source.folder) for source in find_sources(files.folder)[0]} == expected


def folder_cohort(files, folders):
    for number, folder in enumerate(folders.split()):
        files.text(name=f"{folder}/{number}.csv")
    return Cohort.find(files.folder)


@pytest.mark.parametrize(
    ("folders", "classes", "groups"),
    [
        ("train/a test/b", "a b", ""),
        ("train test", "", ""),
        ("control test", "control test", ""),
        ("control/x control/y test/x test/y", "control control test test", "x y x y"),
        ("learning naive", "learning naive", ""),
        ("learning/ca1 naive/ca1", "learning naive", "ca1 ca1"),
        ("training/m1 training/m2 sedentary/m1", "training training sedentary", "m1 m2 m1"),
        ("training/mouse1 running/mouse1", "training running", "mouse1 mouse1"),
        ("a/CV01 a/CV02 b/CV03", "a a b", "CV01 CV02 CV03"),
        ("a/Val a/Ann b/Dev b/Bo", "a a b b", "Val Ann Dev Bo"),
        ("a/p1 a/p2", "a a", "p1 p2"),
        ("a/train/p1 a/test/p2", "a a", "p1 p2"),
        ("a/p1/left b/p1/right", "a b", "p1 p1"),
        ("a/smap/p1 b/smap/p2", "a b", "p1 p2"),
        ("study/train/a study/test/b", "a b", ""),
        ("discovery/a discovery/b validation/a validation/b", "a b a b", ""),
        ("cv/a cv/b test/a test/b", "a b a b", ""),
        ("train/a train/b later/a", "a b a", ""),
    ],
)
def test_its_neighbours_tell_whether_a_folder_is_a_class(files, folders, classes, groups):
    cohort = folder_cohort(files, folders)
    assert [source.label for source in cohort.sources if source.label] == classes.split()
    assert [source.folder for source in cohort.sources if source.folder] == groups.split()
    assert not cohort.doubts


@pytest.mark.parametrize(
    "folders",
    ["training/a training/b rowing/a", "main/a test/a", "train other", "cv1/a cv2/a", "learning/p1 testing/p2"],
)
def test_folders_that_could_be_classes_or_splits_stop_training_only(files, folders):
    cohort = folder_cohort(files, folders)
    assert ({source.label for source in cohort.sources}, cohort.problems) == ({None}, [])
    assert "could be classes or splits" in cohort.doubts[0]


def test_the_folders_that_were_taken_as_splits_are_named(files):
    assert "'cv', 'test' are taken as splits" in folder_cohort(files, "cv/a cv/b test/a").notes[0]


RANDOM = np.random.default_rng(0)
CLOUD, WALK = RANDOM.normal(0, 50, (200, 2)), RANDOM.normal(0.3, 1, (200, 2)).cumsum(axis=0)
FRAMES = np.arange(200)


@pytest.mark.parametrize(
    ("name", "header", "columns", "is_drift"),
    [
        ("a_drift.csv", "frame,x,y", [FRAMES, CLOUD], False),
        ("a_drift.csv", "frame,x,y", [np.sort(RANDOM.choice(9000, 200, replace=False)), CLOUD], False),
        ("a_drift.csv", "x,y", [CLOUD[CLOUD[:, 0].argsort()] * [1, 0.1]], False),
        ("a_drift.csv", "x,y", [WALK + 5000], False),
        ("a_drift.csv", "x,y,dx,dy", [CLOUD, WALK], False),
        ("a_drift.csv", "east,north", [CLOUD], False),
        ("a_drift.csv", "", [CLOUD], False),
        ("a_drift.csv", "frame,x,y,dx,dy", [FRAMES, WALK, CLOUD], True),
        ("a_drift.csv", "time,x,y,dx,dy", [FRAMES, WALK, CLOUD], True),
        ("a_drift.csv", "frame,x,y", [FRAMES, WALK + 5000], True),
        ("a_drift.csv", "frame,x,y", [FRAMES, CLOUD - CLOUD[0]], True),
        ("a_drift.csv", "frame,dx,dy", [FRAMES, CLOUD], True),
        ("a_drift.csv", "X0,Y0,X1,Y1", [FRAMES, WALK, FRAMES], True),
        ("correction.csv", "frame,dx [nm],dy [nm]", [FRAMES, WALK], True),
    ],
)
def test_only_a_path_of_shifts_is_a_drift_table(files, name, header, columns, is_drift):
    np.savetxt(files.path(name), np.column_stack(columns), "%.2f", ",", header=header, comments="")
    assert bool(Cohort.find(files.folder).passed_over) == is_drift


def test_content_decides_about_side_files_and_inspect_lists_them(files):
    random = np.random.default_rng(0)
    cloud = "".join(f"{x:.1f},{y:.1f}\n" for x, y in random.uniform(0, 900, (50, 2)))
    shifts = random.normal(0.3, 1, (200, 2)).cumsum(axis=0)
    samples = ["cell3_drift.txt", "readme_cell.csv", "notes.txt", "new_protocol.txt"]
    for name in samples:
        files.text(f"x,y\n{cloud}", name)
    side_files = {
        "README.txt": "The files look like this:\nx,y\n1,2\nAsk Ada about them.\n",
        "a_drift.txt": "".join(f"{x} {y}\n" for x, y in shifts),
        "drift.csv": "frame,x,y\n" + "".join(f"{frame},{x},{y}\n" for frame, (x, y) in enumerate(shifts)),
        "cell.png": "?",
    }
    for name, content in side_files.items():
        files.text(content, name)
    found = inspect(files.folder)
    assert ({s["sample"] for s in found["samples"]}, found["problems"]) == ({name[:-4] for name in samples}, [])
    assert {entry["file"] for entry in found["passed_over"] if entry["reason"]} == side_files.keys()


def test_a_url_in_a_manifest_is_refused(files):
    assert "is a URL" in find_sources(files.text("file,label\ns3://bucket/a.csv,x\n"))[1][0]


@pytest.mark.parametrize("cell", ["ZZ200000", "XFD1048576", "Z1000000"])
@pytest.mark.parametrize("header", [("x", "y"), ("file", "label")])
def test_a_workbook_with_a_far_stray_cell_is_refused(files, cell, header):
    with xlsxwriter.Workbook(files.path("book.xlsx")) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, header)
        sheet.write(cell, "stray")
    assert "stray cells" in inspect(files.path("book.xlsx"))["problems"][0]


def test_workbooks_that_swell_are_refused(files):
    with zipfile.ZipFile(files.path("bomb.xlsx"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b"a" * 40_000_000)
    assert "unpacks to 40 MB" in files.problem(files.path("bomb.xlsx"))
    with zipfile.ZipFile(files.path("book.ods"), "w") as archive:
        archive.writestr(
            "content.xml",
            '<t:table xmlns:t="urn:oasis:names:tc:opendocument:xmlns:table:1.0">'
            '<t:table-row t:number-rows-repeated="200000"/><t:table-row><t:table-cell t:number-columns-repeated="700"/>'
            "<t:table-cell><p>stray</p></t:table-cell></t:table-row></t:table>",
        )
    assert "stray cells" in files.problem(files.path("book.ods"))
