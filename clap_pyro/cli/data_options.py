"""The flags that say how to read DATA, shared by every command that takes it."""

import argparse
import re
from dataclasses import fields

from clap_pyro.cli.values import Names
from clap_pyro.data import ReadOptions


def add_data_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading DATA", "needed only where a file is ambiguous")
    add = group.add_argument
    add("--key", help="the array that holds the images, in a file of several")
    add("--layout", metavar="AXES", help="its axes, from S (sequence), N (frame), H, W, C: NCHW")
    add("--frame-shape", metavar="H,W", type=sizes, help="what its last axis was flattened from")
    add("--cut", metavar="N|KEY", help="divide it into clips: of N frames, or as that array says")
    add("--pattern", metavar="NAMES", help="a folder's frames, as 'img_t#_*.png': # counts them")
    add(
        "--pixel-range",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="the values of black and white",
    )
    switch = argparse.BooleanOptionalAction
    add("--seconds", action=switch, help="inputs are a video's, GIF's or TIFF's own times")
    add(
        "--fps",
        metavar="F",
        type=float,
        help="frames were taken F a second, whatever the file says",
    )
    add("--start", metavar="S", type=float, help="read a video from this second on")
    add("--end", metavar="S", type=float, help="and stop before this one")
    table = group.add_mutually_exclusive_group()
    table.add_argument("--csv", metavar="FILE", help="a table of the frames' times or angles")
    table.add_argument("--no-csv", action="store_true", help="ignore any table beside the images")
    add(
        "--csv-columns",
        metavar="A,B",
        type=Names,
        help="its input columns, by name or by number from 1",
    )
    add("--csv-frame-column", metavar="NAME", help="its column of file names or frame numbers")
    add("--csv-sequence-column", metavar="NAME", help="its column that tells sequences apart")
    add("--csv-decimal", choices=(".", ","), metavar="MARK", help="its decimal mark, . or ,")
    add("--day-first", action=switch, help="whether 01/02/2024 is in February")
    add("--stream", action=switch, help="keep the frames on disk (default: above 2 GB)")
    add("--mpi3d-split", choices=("paper", "leak-free"), help="how to divide an MPI3D file")


def sizes(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.split("[,x]", text)))


def read_options(args: argparse.Namespace) -> ReadOptions:
    flags = {field.name: getattr(args, field.name) for field in fields(ReadOptions)}
    columns = args.csv_columns.split(",") if args.csv_columns else ()
    flags["pixel_range"] = args.pixel_range and tuple(args.pixel_range)
    flags["csv"] = False if args.no_csv else args.csv
    flags["csv_columns"] = tuple(name.strip() for name in columns)
    return ReadOptions(**flags)
