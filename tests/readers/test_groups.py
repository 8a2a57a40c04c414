import pytest

from clusternet_ray.cohort import read_dataset
from clusternet_ray.inspection import inspect
from clusternet_ray.readers.groups import naming_doubt
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.writing import write_samples


def names_of(pattern, patients=8, cells=4):
    """The first half of the patients are of one class. {within} starts again in each class."""
    rows = [(patient, cell, "ab"[2 * patient // patients]) for patient in range(patients) for cell in range(cells)]
    names = [
        pattern.format(
            p=p, c=c, letter="ABCD"[c], label=label, n=n, within=p % (patients // 2), own=n % (len(rows) // 2)
        )
        for n, (p, c, label) in enumerate(rows)
    ]
    return names, [label for *_, label in rows]


@pytest.mark.parametrize(
    "pattern",
    [
        *("p{p:02}_cell{c}", "P{p}C{c}", "cell{c}_p{p}", "patient_{p}_{c}", "{label} Mouse {within} - ROI {c}"),
        *("{label}{within}_cell{c}", "{label}_m{within}_cell{c}", "ctrl_{within}_cell{c}", "dish{within}_{c}"),
        *("p{p}_cell{letter}", "patient{p}_{letter}", "WT_patient_no_{p}_cell{c}", "WTmouse{p}_cell{c}", "day{p}_{c}"),
        *("AB{p}01_{c}", "{p:03}_{c}", "EGFR568_FOV{within}_cell{n}", "ctrlDonor{p}cell{c}", "alexa647_slide{p}_{c}"),
    ],
)
def test_file_names_that_share_a_patient_are_noticed(pattern):
    assert "seem to share a patient" in naming_doubt(*names_of(pattern))


@pytest.mark.parametrize(
    "pattern",
    [
        *("{label}_{own}", "{n:04}", "cell{n}", "sample_{own}", "p{n}_cell1", "patient{own}", "CD4_alexa647_{own}"),
        *("cell{p}_exp20ms_{c}", "pick_{p}_{c}", "day{c}_cell{n}"),
        *("{label}_M2-M1_{own}", "2026-03-01_cell{n}", "cell{own}_v2", "img{n}_ch{c}", "{label}{own}_100nM"),
    ],
)
def test_numbered_files_are_not(pattern):
    assert naming_doubt(*names_of(pattern)) is None


def test_such_names_stop_training_unless_they_are_answered(files):
    names, labels = names_of("p{p}_cell{c}")
    for number, (name, label) in enumerate(zip(names, labels, strict=True)):
        files.text(f"x,y\n1,2\n3,{number}\n", f"data/{label}/{name}.csv")
    [doubt] = inspect(files.folder / "data")["training_problems"]
    assert "'p0_cell0', 'p0_cell1' and 2 more" in doubt and "--independent" in doubt
    assert not inspect(files.folder / "data", reading=ReadOptions(independent=True))["training_problems"]
    rows = [f"data/{label}/{name}.csv,{label},{name[:2]}" for name, label in zip(names, labels, strict=True)]
    assert inspect(files.text("\n".join(["file,label,note", *rows]), "m.csv"))["training_problems"]
    assert not inspect(files.text("\n".join(["file,label,group", *rows]), "m.csv"))["training_problems"]


@pytest.mark.parametrize("data", ["origami", "flu", "pores"])
def test_the_real_files_names_raise_no_doubt(real_data, data):
    assert not inspect(real_data / data)["training_problems"]


@pytest.mark.parametrize("column", ["batch", "Day", "date", "Batch ID", "imaging date"])
def test_the_batch_is_read_without_the_time_of_day_and_written_again(files, column):
    for name in "abc":
        files.text(name=f"{name}.csv")
    manifest = files.text(f"file,{column}\na.csv,2026-03-01 10:15\nb.csv,2026-03-01T16:00:02\nc.csv,\n", "m.csv")
    samples = read_dataset(manifest).samples
    assert [sample.batch for sample in samples] == ["2026-03-01", "2026-03-01", None]
    write_samples(samples, files.folder / "out")
    assert inspect(files.folder / "out")["batches"] == {"2026-03-01": 2}


def test_batches_that_look_like_one_are_refused(files):
    files.text(name="a.csv"), files.text(name="b.csv")
    [problem] = inspect(files.text("file,day\na.csv,Day 1\nb.csv,day 01\n", "m.csv"))["problems"]
    assert "batches 'Day 1', 'day 01', which look like one name" in problem
