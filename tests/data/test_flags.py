import argparse

import pytest

from clap_pyro.cli.data_options import add_data_options, read_options
from clap_pyro.data import ReadOptions
from clap_pyro.errors import InputError


def parse(flags):
    parser = argparse.ArgumentParser()
    add_data_options(parser)
    return read_options(parser.parse_args(flags.split()))


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("", {}),
        ("--key a --layout NCHW", {"key": "a", "layout": "NCHW"}),
        ("--pixel-range -1 1 --no-stream", {"pixel_range": (-1, 1), "stream": False}),
        ("--csv t.csv --csv-columns a,b", {"csv": "t.csv", "csv_columns": ("a", "b")}),
        ("--csv-frame-column f --csv-decimal ,", {"csv_frame_column": "f", "csv_decimal": ","}),
        ("--csv-sequence-column s --stream", {"csv_sequence_column": "s", "stream": True}),
        ("--frame-shape 28,28 --cut 20", {"frame_shape": (28, 28), "cut": "20"}),
        ("--seconds --start 1 --no-day-first", {"seconds": True, "start": 1, "day_first": False}),
        ("--no-csv --mpi3d-split leak-free", {"csv": False, "mpi3d_split": "leak-free"}),
    ],
)
def test_flags_become_options(flags, fields):
    assert parse(flags) == ReadOptions(**fields)


@pytest.mark.parametrize("flags", ["--layout NHH", "--layout BTHW", "--pixel-range 1 0"])
def test_a_bad_value_names_its_flag(flags):
    with pytest.raises(InputError, match=flags):
        parse(flags)
