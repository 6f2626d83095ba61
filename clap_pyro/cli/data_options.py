"""The flags that say how to read DATA, shared by every command that takes it."""

import argparse

from clap_pyro.data import ReadOptions


def add_data_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading DATA", "needed only where a file is ambiguous")
    add = group.add_argument
    add("--key", help="the array that holds the images, in an .npz or HDF5 file")
    add("--layout", metavar="AXES", help="its axes, from S (sequence), N (frame), H, W, C: NCHW")
    add(
        "--pixel-range",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="the values of black and white",
    )
    switch = argparse.BooleanOptionalAction
    add("--seconds", action=switch, help="inputs are a video's or GIF's own timestamps")
    add("--start", metavar="S", type=float, help="read a video from this second on")
    add("--end", metavar="S", type=float, help="and stop before this one")
    table = group.add_mutually_exclusive_group()
    table.add_argument("--csv", metavar="FILE", help="a table of the frames' times or angles")
    table.add_argument("--no-csv", action="store_true", help="ignore any table beside the images")
    add("--csv-columns", metavar="A,B", help="its input columns, by name or by number from 1")
    add("--csv-frame-column", metavar="NAME", help="its column of file names or frame numbers")
    add("--csv-sequence-column", metavar="NAME", help="its column that tells sequences apart")
    add("--csv-decimal", choices=(".", ","), metavar="MARK", help="its decimal mark, . or ,")
    add(
        "--stream",
        action=argparse.BooleanOptionalAction,
        help="read an array's frames from disk as they are needed (default: above 2 GB)",
    )
    add("--mpi3d-split", choices=("paper", "leak-free"), help="how to divide an MPI3D file")


def read_options(args: argparse.Namespace) -> ReadOptions:
    columns = args.csv_columns.split(",") if args.csv_columns else ()
    return ReadOptions(
        key=args.key,
        layout=args.layout,
        pixel_range=tuple(args.pixel_range) if args.pixel_range else None,
        csv=False if args.no_csv else args.csv,
        csv_columns=tuple(name.strip() for name in columns),
        csv_frame_column=args.csv_frame_column,
        csv_sequence_column=args.csv_sequence_column,
        csv_decimal=args.csv_decimal,
        stream=args.stream,
        mpi3d_split=args.mpi3d_split,
        seconds=args.seconds,
        start=args.start,
        end=args.end,
    )
