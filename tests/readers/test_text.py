import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

RIGHT = [[1234.5, 2.25], [30.0, -4.0]]


@pytest.mark.parametrize(
    "content",
    [
        "x;y\n1.234,5;2,25\n30;-4\n;\n",
        "x;y\n1\xa0234,5;2,25\n30;−4",
        'x,y\n"1,234.5",2.25\n30,-4\n',
        'x,y\n"1234,5","2,25"\n30,-4\n',
        "sep=;\n X ; Y ;\n1234.5 ; 2.25;\n   \n30;-4;\n",
        "x and y positions\nFile: a.tif\n\nx,y\n1234.5,2.25\n30,-4\n",
        "2024 01 05\nname,x,y\n#1,1234.5,2.25\n#comment\n#2,30,-4\n",
        "Axes,x,y\n\nx,y\n1234.5,2.25\n30,-4\n",
        "# x   y\n 1234.5   2.25 \n30\t-4\n# done\n",
        "x [nm] y [nm]\n1234.5 2.25\n30 -4\n",
        "x,y\nµm,[um]\n1.2345,0.00225\n0.03,-0.004\n",
        'y_nm,note,xnm\r2.25,"a, b",1.2345E+003\r-4,,30\r',
        "x,y,z\n1234.5,2.25,\n#N/A,1,\n30,-4,\nNaN,inf,\n",
    ],
)
def test_tables_as_people_save_them(files, content):
    assert files.points(files.text(content)) == RIGHT


@given(
    rows=st.lists(st.tuples(st.integers(-(10**7), 10**7), st.integers(0, 10**7)), min_size=1, max_size=20),
    dialect=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " ."]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quote=st.sampled_from(["", '"']),
    title=st.sampled_from([[], ["Größe, März"], ["Cell 3", ""]]),
)
def test_any_way_of_saving_gives_the_same_points(scratch, rows, dialect, encoding, newline, quote, title):
    separator, decimal = dialect
    cells = [("X [µm]", "y (µm)")] + [[f"{value / 100:.2f}".replace(".", decimal) for value in row] for row in rows]
    lines = title + [separator.join(quote + cell + quote for cell in row) for row in cells]
    assert scratch.points(scratch.text(newline.join(lines), encoding=encoding)) == [[x * 10, y * 10] for x, y in rows]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_long_tables_lose_no_row_between_blocks(files, monkeypatch, encoding):
    monkeypatch.setattr("clusternet_ray.readers.text._BLOCK_CHARACTERS", 5000)
    content = "x [µm],y [µm],channel\r\n" + "".join(f"{i},1,{'βα'[i < 5000]}\r\n" for i in range(6000))
    sample = files.sample(files.text(content, encoding=encoding), channels="all")
    assert sample.points[:, 0].tolist() == list(range(0, 6_000_000, 1000))
    assert (sample.channel_names, sample.channels.sum()) == (("α", "β"), 1000)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,y\n1,5,2,5\n", "decimal commas"),
        ("x\ty\n1,234\t5,678\n", "decimals or thousands"),
        ("x,y\n1,2\nabout 3,4\n", "'about 3' in column 'x'"),
        ("x,y,frame\n1,2,1\n3,4", "cut short"),
        ("x,y\n1,2\n3,4\0\0\0\0", "zero bytes"),
        ("id,x,y\n1,1,2\n2,3,4\nTotal,4,6\n", "summary"),
        ('x,y,note\n1,2,"open\n3,4,b\n', "not closed"),
        ("x,y,X\n1,2,3\n", "cannot be told apart"),
        ("Title\neast,north\n1,2\n", "'east', 'north'. Name the coordinates with --x and --y"),
        ("x,y\n", "holds no localizations"),
        ("\n\n", "is empty"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(files, content, cause):
    assert cause in files.problem(files.text(content))


def test_options_name_other_columns(files):
    assert files.points(files.text("East [um];north [um]\n1;2\n"), x="east", y="North") == [[1000, 2000]]
    assert files.points(files.text("7 1 2\n8 3 4\n"), x="2", y="3") == [[1, 2], [3, 4]]


def test_a_workbook_is_a_table(files):
    with xlsxwriter.Workbook(files.path("table.xlsx")) as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Exported today")
        sheet = workbook.add_worksheet("Data")
        for place, row in enumerate([["Cell 1"], ["x", "y"], *RIGHT]):
            sheet.write_row(place + 1, 1, row)
    assert files.points(files.path("table.xlsx")) == RIGHT


@pytest.mark.parametrize("name", ["ΔF508", "25°C", "µm"])
def test_utf8_is_not_taken_for_cp1252(files, name):
    assert name in files.sample(files.text(f"x,y,channel\n1,2,{name}\n3,4,b\n"), channels="all").channel_names
