import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import clap_pyro
from clap_pyro import InputError, Sequences
from clap_pyro.analysis import save_encoding
from clap_pyro.analysis.metrics import mig, score_codes
from clap_pyro.files import atomic_path, write_atomically


def images(path):
    with np.load(path) as file:
        return file["images"]


@pytest.fixture
def folder(command, balls):
    Path("frames").mkdir()
    for number, frame in enumerate(balls.to_array()[0]):
        Image.fromarray(frame).save(f"frames/{number}.png")


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("predict m frames --out frames/3.png", "frames/3.png"),
        ("predict m frames --out new/../frames/3.png", "frames/3.png"),
        ("predict m linked --out frames/3.png", "frames/3.png"),
        ("edit m a.npz --donor frames --concepts 0 --out frames/3.png", "frames/3.png"),
        ("predict m a.npz --csv times.png --out times.png", "times.png"),
        ("report m a.npz --csv times.html --out times.html", "times.html"),
        ("encode m a.npz --out weights.npz", "m/best.safetensors"),
    ],
)
def test_no_command_writes_over_what_it_reads(command, folder, line, victim):
    for name in ("times.png", "times.html"):
        Path(name).write_text("time\n" + "\n".join(str(t / 5) for t in range(12)))
    Path("linked").mkdir()
    Path("linked/clip").symlink_to("../frames")
    Path("m/best.safetensors").rename("weights.npz")
    Path("m/best.safetensors").symlink_to("../weights.npz")
    before = Path(victim).read_bytes()
    assert "overwrite the input" in command(line, status=2)
    assert Path(victim).read_bytes() == before


def test_functions_are_guarded_too_and_results_may_be_replaced(command, folder, released):
    with pytest.raises(InputError, match="overwrite the input"):
        save_encoding(released(), "a.npz", "./a.npz")
    for hidden in (1, 2):
        command(f"predict m frames --hide {hidden} --out frames/p.npz")
        command(f"predict m frames --hide {hidden} --out m/p.png")
    np.testing.assert_array_equal(images("frames/p.npz"), released().predict("frames", [2]))


def test_a_repeated_list_flag_adds_up(command, released):
    command("predict m a.npz --hide 1 --hide 3,4 --out p.npz")
    np.testing.assert_array_equal(images("p.npz"), released().predict("a.npz", [1, 3, 4]))


def test_repeated_names_add_up(command):
    Path("t.csv").write_text("a,b\n" + "\n".join(f"{t},{t}" for t in range(12)))
    line = "predict m a.npz --csv t.csv --csv-columns a --csv-columns b --out p.npz"
    assert "has 2 input" in command(line, status=2)


def test_csv_leaves_a_donors_inputs_alone(command, released, balls):
    times = np.linspace(2, 0.5, 12)
    np.savetxt("t.csv", times, header="time", comments="")
    balls[::-1].save("b.npz")
    command("edit m a.npz --csv t.csv --donor b.npz --concepts 0,1 --out e.npz")
    expected = clap_pyro.edit(released(), Sequences(balls.to_array(), times), [("b.npz", [0, 1])])
    np.testing.assert_array_equal(images("e.npz"), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict m a.npz --samples 10000000 --out p.npz", "limit is 8 GiB"),
        ("predict m a.npz --samples 5000 --out p.png", "at most 100 draws"),
        ("data boba-1 --count 1000000000 --out d.npz", "limit for boba-1 is 58,254"),
        (f"predict m a.npz --out {'n' * 300}.npz", "too long"),
        (f"predict {'n' * 300} a.npz --out p.npz", "too long"),
        (f"train a.npz --out {'n' * 300}", "too long"),
    ],
    ids=["samples", "picture", "count", "out", "model", "run"],
)
def test_what_is_past_a_limit_is_refused(command, line, message):
    assert message in command(line, status=2)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("stem", [os.fsdecode(b"caf\xe9"), "n" * 251], ids=["latin-1", "longest"])
def test_any_name_that_the_system_allows_is_written(command, balls, stem):
    command(f"predict m a.npz --out {stem}.npz")
    np.testing.assert_array_equal(images(f"{stem}.npz"), balls.to_array())


@pytest.mark.parametrize(
    "line", ["predict shut/m a.npz --out p.npz", "encode m a.npz --out shut/e.npz"]
)
def test_a_folder_that_cannot_be_entered_is_named(command, line):
    Path("shut").mkdir(mode=0)
    try:
        if os.access("shut", os.X_OK):
            pytest.skip("this user may enter any folder")
        assert "Permission denied" in command(line, status=2)
    finally:
        Path("shut").chmod(0o700)


def test_the_next_write_removes_a_killed_writers_file_and_spares_a_living_ones(tmp_path):
    killed = (
        "import os, sys; from clap_pyro.files import atomic_path\n"
        "with atomic_path(sys.argv[1]) as scratch: scratch.write_text('half'); os._exit(9)"
    )
    subprocess.run(
        [sys.executable, "-c", killed, tmp_path / "a.txt"], cwd=Path(__file__).parents[2]
    )
    assert len(os.listdir(tmp_path)) == 1
    with atomic_path(tmp_path / "b.txt") as scratch:
        scratch.write_text("whole")
        write_atomically(tmp_path / "c.txt", "other")
    assert sorted(os.listdir(tmp_path)) == ["b.txt", "c.txt"]
    assert (tmp_path / "b.txt").read_text() == "whole"


def test_a_terminated_command_leaves_nothing(command, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    command("encode m a.npz --out e.npz", status=143)
    assert sorted(os.listdir()) == ["a.npz", "m"]


def test_transposed_codes_are_refused_even_where_the_shapes_agree():
    factors = np.random.default_rng(0).integers(4, size=(5, 200))
    with pytest.raises(InputError, match="transpose"):
        score_codes(factors, factors, factors, factors)
    with pytest.raises(InputError, match="transpose"):
        mig(factors, factors)


@pytest.mark.parametrize("at", ["1e20", "-1e300"])
def test_an_input_too_far_to_compute_with_is_refused(command, at):
    assert "too far" in command(f"predict boba-1 a.npz --at {at} --out p.npz", status=2)
    command("predict boba-1 a.npz --at 1e15 --out p.npz")


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_a_failed_allocation_is_explained(command, monkeypatch, allocate):
    monkeypatch.setattr(clap_pyro.TrainedModel, "encode", lambda *_: allocate(2**55))
    assert "Out of memory, in asking for" in command("encode m a.npz --out e.npz", status=2)


def test_an_error_of_our_own_is_not_passed_off_as_the_users(command, monkeypatch):
    monkeypatch.setattr(clap_pyro.TrainedModel, "encode", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError):
        command("encode m a.npz --out e.npz")
