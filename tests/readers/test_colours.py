import pytest

import clusternet_ray as cn

ALL = cn.ReadOptions(channels="all")


def cell(files, name, *xs, channels=None):
    lines = [f"{x},{x + 1}" + (f",{channels[place]}" if channels else "") for place, x in enumerate(xs)]
    return files.text("\n".join(["x [nm],y [nm]" + (",channel" if channels else ""), *lines, ""]), name)


def by_channel(sample):
    return {name: sample.points[sample.channels == n, 0].tolist() for n, name in enumerate(sample.channel_names)}


def test_a_manifest_joins_a_samples_files_and_a_missing_or_empty_one_is_an_empty_channel(files):
    for name, xs in {"1": (1, 2), "2": (3,), "3": (4,), "4": (), "5": (5,)}.items():
        cell(files, f"{name}.csv", *xs)
    listed = "1.csv,a,EGFR,x\n2.csv,a,EREG,\n3.csv,b,EREG,y\n4.csv,b,EGFR,y\n5.csv,c,EGFR,y\n"
    files.text(f"file,sample,channel,label\n{listed}", "manifest.csv")
    cohort = cn.read_dataset(files.folder, ALL)
    assert {(own.name, own.label): by_channel(own) for own in cohort.samples} == {
        ("a", "x"): {"EGFR": [1, 2], "EREG": [3]},
        ("b", "y"): {"EGFR": [], "EREG": [4]},
        ("c", "y"): {"EGFR": [5], "EREG": []},
    }
    assert "--channel all" in cn.read_dataset(files.folder).problems[0]
    assert cn.read_dataset(files.folder, cn.ReadOptions(channels="ereg")).samples[0].points.tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("a,green,y", "another label than line 2"),
        ("a,red,x", "a second file for the channel 'red'"),
        ("A,green,x", "samples 'a', 'A', which look like one name"),
        ("b,Red,x", "channels 'red', 'Red', which look like one name"),
        ("a,,x", "lacks its sample or its channel"),
    ],
)
def test_slips_in_a_manifest_of_colours(files, second, cause):
    cell(files, "1.csv", 1), cell(files, "2.csv", 2)
    files.text(f"file,sample,channel,label\n1.csv,a,red,x\n2.csv,{second}\n", "manifest.csv")
    assert cause in cn.read_dataset(files.folder, ALL).problems[0]


@pytest.mark.parametrize(
    ("pattern", "channels"),
    [
        ("cell{}_{}.csv", ("green", "red")),
        ("gfp_cell{}_{}_locs.csv", ("ch0", "ch1")),
        ("cell{}-{}.csv", ("561", "647")),
        ("cell{} {}.csv", ("af488_green", "af647_red")),
        ("cell{}_{}.csv", ("561_her2", "647_egfr")),
        ("a/{1}/cell{0}.csv", ("cy3b", "cy5")),
    ],
)
def test_files_that_differ_only_by_a_channel_are_joined_or_stop_a_sweep(files, pattern, channels):
    for number in (1, 2):
        for place, channel in enumerate(channels):
            cell(files, pattern.format(number, channel), 10 * number + place)
    cohort = cn.read_dataset(files.folder, ALL)
    assert [by_channel(own) for own in cohort.samples] == [{channels[0]: [x], channels[1]: [x + 1]} for x in (10, 20)]
    assert set(cohort.groups) == {None}
    assert "colours of one cell" in cn.read_dataset(files.folder).doubts[0]
    assert not cn.read_dataset(files.folder, cn.ReadOptions(independent=True)).doubts


@pytest.mark.parametrize(
    "names",
    [
        [f"cell_{number}.csv" for number in range(555, 570)],
        ["red/cell1.csv", "green/cell1.csv"],
        ["bored1.csv", "bo1.csv", "reddish1.csv", "greenish1.csv"],
    ],
)
def test_running_numbers_classes_and_words_are_no_channels(files, names):
    for number, name in enumerate(names):
        cell(files, name, number)
    assert len(cn.read_dataset(files.folder, ALL).samples) == len(names)
    assert not cn.read_dataset(files.folder).doubts


def test_fiji_s_names_and_a_lone_column_of_channels_stop_a_sweep(files):
    for name in ("C1-a", "C2-a", "x/a_EGFR", "x/a_EREG"):
        cell(files, f"{name}.csv", len(name))
    assert "colours of one cell" in cn.read_dataset(files.folder).doubts[0]
    listed = files.text("file,channel\nx/a_EGFR.csv,EGFR\nx/a_EREG.csv,EREG\n", "list.csv")
    assert "Add a column 'sample'" in cn.read_dataset(listed).doubts[0]


def test_files_with_channels_of_their_own_are_not_joined(files):
    for name in ("GFP_cell1", "mCherry_cell1"):
        cell(files, f"{name}.csv", 1, len(name), channels="AB")
    assert len(cn.read_dataset(files.folder, ALL).samples) == 2


def test_a_channel_that_some_files_lack_is_empty_in_them(files):
    for name, channels in {"a": "ABC", "b": "AC", "c": "B"}.items():
        cell(files, f"{name}.csv", *range(len(channels)), channels=channels)
    cohort = cn.read_dataset(files.folder, ALL)
    assert (cohort.problems, cohort.layout.channels) == ([], ("A", "B", "C"))
    assert by_channel(cohort.samples[2]) == {"A": [], "B": [0], "C": []}


@pytest.mark.parametrize("second", ["egfr", "EGF-R", "HER1"])
def test_a_channel_with_two_names_is_refused(files, second):
    cell(files, "a.csv", 1, 2, channels=["EGFR", "EREG"])
    cell(files, "b.csv", 1, 2, channels=[second, "EREG"])
    assert "differ in channels" in cn.read_dataset(files.folder, ALL).problems[0]


def test_the_islets_without_beta_cells(real_data):
    cohort = cn.read_dataset(real_data / "islets", ALL)
    beta = cohort.layout.channels.index("beta")
    assert (cohort.problems, sum(beta not in sample.channels for sample in cohort.samples)) == ([], 53)
