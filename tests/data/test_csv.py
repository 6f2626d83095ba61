import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clap_pyro.data import ReadOptions, read
from clap_pyro.errors import ClapWarning, InputError


@pytest.fixture
def inputs_from(write_folder, rgb):
    """Reads a table beside two sequences of three frames: a1.png … a3.png, b1.png … b3.png."""
    write_folder(rgb[:1, :3], "a{n}.png", first=1)
    root = write_folder(rgb[1:, :3], "b{n}.png", first=1)

    def run(text, **options):
        (root / "inputs.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(root, ReadOptions(**options)).inputs

    run.root = root
    return run


@pytest.mark.parametrize(
    "text",
    [
        "0\n0.5\n2",
        "# time\n0.0e+00\n5.0e-01\n2.0e+00\n",
        "Zeit\n0\n0,5\n2\n",
        "\ufeffframe,time\r\n3,2\r\n1,0\r\n2,0.5\r\n",
        "sep=;\nFrame;Time (s);\n1;0;\n2;0,5;\n3;2,0;\n;;\n",
        'frame,time\n1,"0,0"\n2,"0,5"\n3,2\n',
        "frame\tangle\n1\t0°\n2\t0.5°\n3\t2°\n".encode("utf-16"),
        "Frame;Größe;Angle\n1;7;0°\n2;7;0,5°\n3;7;2°\n".encode("cp1252"),
        "Run 7,\nExported,2024-01-31\n,\nframe,time\n1,0\n\n2,0.5\n3,2\nTotal,2.5\n",
        "frame,angle\n-,deg\n1.0E+00,0\n2.0E+00,0.5\n3.0E+00,2\n",
        "time,\n0,\n0.5,\n2,\n",
        "date\n31.01.2024 23:59:59\n31.01.2024 23:59:59.5\n01.02.2024 00:00:01\n",
        "date\n1/31/24 11:59:59 PM\n1/31/24 11:59:59.5 PM\n2/1/24 12:00:01 AM\n",
        "date\n2024-01-31T10:00:00Z\n2024-01-31T11:00:00.5+01:00\n2024-01-31T10:00:02Z\n",
        ",time\n0,0\n1,0.5\n2,2\n",
        "time\n23:59:59\n23:59:59.5\n00:00:01\n",
        "time\n11:59:59 PM\n11:59:59.5 PM\n12:00:01 AM\n",
        "date\n29 Feb 2024 23:59:59\n29 Feb 2024 23:59:59.5\n1 March 2024 00:00:01\n",
        "date\nFeb 29, 2024 23:59:59\nFeb 29, 2024 23:59:59.5\nMar 1, 2024 00:00:01\n",
        "time\n2024:02:29 23:59:59\n2024:02:29 23:59:59.5\n2024:03:01 00:00:01\n",
        "date\n45321\n45321.00000578704\n45321.00002314815\n",
        "time\n-\n０\n０．５\n２\n",
        "frame,time\n1,0\n2,0.5\n3,2\n".encode("utf-16-le"),
        "time\n0:00:00\n0:00:00.5\n0:00:02\n",
        "timestamp\n2024-01-31 23:59:59\n2024-01-31 23:59:59.5\n2024-02-01T00:00:01\n",
        "time\n0\n0.5\n2\n0\n0.5\n2\n",
        "A1.PNG,0\na2.png,.5\na3.png,2\nb3.png,2\nb2.png,0.5\nC:\\data\\b1.png,0\n",
    ],
)
def test_spreadsheets_forms_agree(inputs_from, text):
    assert inputs_from(text).tolist() == [[0], [0.5], [2]]


def test_each_sequence_may_have_its_own_inputs(inputs_from):
    text = "object,frame,row,col\n" + "".join(
        f"{name},{n},{n + offset},-1\n" for name, offset in (("B", 10), ("a", 0)) for n in (1, 2, 3)
    )
    inputs = inputs_from(text, csv_columns=("Row", "4"))
    assert inputs[..., 0].tolist() == [[1, 2, 3], [11, 12, 13]] and (inputs[..., 1] == -1).all()


def test_missing_frames_are_interpolated_unless_listed(inputs_from):
    (inputs_from.root / "a2.png").unlink()
    text = "file,t\na1.png,0\na3.png,4\nb1.png,1\nb2.png,2\nb3.png,3\n"
    assert inputs_from(text)[0, :, 0].tolist() == [0, 2, 4]
    assert inputs_from(text + "a2.png,1\n")[0, :, 0].tolist() == [0, 1, 4]


def test_a_table_in_each_subfolder(write_folder, rgb):
    root = write_folder([rgb[0, :3], rgb[1, :2]], "take{s}/{n}.png")
    (root / "take0/log.csv").write_text("file,angle\n0.png,0\n1.png,5\n2.png,10\n")
    (root / "take1/times.csv").write_text("3\n4\n")
    data = read(root)
    assert data.inputs[data.observed].ravel().tolist() == [0, 5, 10, 3, 4]
    assert read(root, ReadOptions(csv=False)).inputs is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no numbers"),
        ("time\n0\n1\n", "2 rows for 3 frames"),
        ("time,angle\n0,1\n1,2\n2,3\n", "time, angle with --csv-columns"),
        ("frame,time\n1,0\n2,soon\n3,2\n", "line 3.*soon"),
        ("time\n0\nsoon\n2\n", "line 3.*soon"),
        ("frame,time\n1,0\n2,\n3,2\n", "line 3 lacks"),
        ("frame,time\n1,\n2,\n3,\n", "line 2 lacks"),
        ("frame,time\n1,0\n3,2\n", "frame 2 of sequence a"),
        ("frame,time\n1,0\n2,1\n2,5\n3,2\n", "lines 3 and 4"),
        ("frame,time\n1,0\n2,0,5\n3,2\n", "line 3 has more cells"),
        ("frame,time\n1,5 ms\n2,1 s\n3,2 s\n", "units"),
        ("frame,date\n1,01/02/2024\n2,02/02/2024\n3,03/02/2024\n", "2024-01-31"),
        ("frame;time\n1;0\n2;1,500\n3;2,250\n", "line 3.*--csv-decimal"),
    ],
)
def test_doubt_is_never_guessed_away(inputs_from, text, message):
    with pytest.raises(InputError, match=rf"inputs\.csv: .*{message}"):
        inputs_from(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time\n5\n5\n5\n", "same input"),
        ("time\n23:58\n23:59\n00:00\n", "backwards"),
        ("time\n45321\n45322\n45323\n", "serial dates"),
    ],
)
def test_suspect_inputs_get_a_warning(inputs_from, text, message):
    with pytest.warns(ClapWarning, match=message):
        inputs_from(text)


@pytest.mark.parametrize(("day_first", "days"), [(True, 1), (False, 31)])
def test_the_day_first_flag(inputs_from, day_first, days):
    text = "date\n01/02/2024\n02/02/2024\n03/02/2024\n"
    assert inputs_from(text, day_first=day_first)[1] == days * 86_400


@pytest.mark.parametrize(("mark", "expected"), [(",", 1.5), (".", 1500)])
def test_the_decimal_flag(inputs_from, mark, expected):
    assert inputs_from("frame;time\n1;0\n2;1,500\n3;2,250\n", csv_decimal=mark)[1] == expected


@pytest.mark.parametrize("cell", ["1.234,5", "1,234.5", "1 234,500", "1'234.500"])
def test_grouped_digits_show_the_decimal_mark(inputs_from, cell):
    assert inputs_from(f"frame;time\n1;0\n2;{cell}\n3;2000\n")[1] == 1234.5


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(
    values=st.lists(st.integers(-(10**7), 10**7), min_size=2, max_size=6, unique=True),
    dialect=st.sampled_from([",.", ";,", ";.", "\t,", "\t."]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    first=st.integers(0, 1),
)
def test_any_dialect_beside_an_array(tmp_path_factory, values, dialect, newline, encoding, first):
    folder = tmp_path_factory.mktemp("dialect")
    np.save(folder / "a.npy", np.zeros((len(values), 5, 5), np.uint8))
    rows = [f"{n + first}|{value / 100:.2f}" for n, value in enumerate(values)]
    text = newline.join(["frame|time", *reversed(rows)]).translate(str.maketrans("|.", dialect))
    (folder / "a.csv").write_bytes(text.encode(encoding))
    assert read(folder / "a.npy").inputs[:, 0].tolist() == [value / 100 for value in values]
