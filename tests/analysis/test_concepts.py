import errno
import os

import numpy as np
import pytest

from clap_pyro import ClapWarning, InputError, edit, generate, load
from clap_pyro.analysis import (
    concept_kinds,
    concept_names,
    find_concepts,
    name_concepts,
    named_values,
    still_concepts,
)
from clap_pyro.analysis.labels import Label
from clap_pyro.analysis.naming import _match
from clap_pyro.cli import main


def kinds(*arguments):
    return "".join(concept.kind[0] for concept in concept_kinds(*arguments))


def labelled(path, **columns):
    """A table of frame n % 12 of sequence n, from arrays (S, N)."""
    rows = [["sequence", "frame", *columns]]
    rows += [[n, n % 12, *(c[n, n % 12] for c in columns.values())] for n in range(20)]
    path.write_text("\n".join(",".join(map(str, row)) for row in rows))
    return path


def test_kinds_come_from_the_picture(oracle):
    assert kinds(*oracle(mixing=np.eye(5, 6))) == "sssmmu"
    assert kinds(*oracle(degree=0)) == "sssss"


def test_a_look_spread_over_many_weak_concepts_is_swapped_whole(oracle):
    mixing = np.zeros((5, 26))
    mixing[:3, :24], mixing[3:, 24:] = np.random.default_rng(0).normal(size=(3, 24)), np.eye(2)
    model, data = oracle(count=2, mixing=mixing)
    assert find_concepts(model, "still", data) == list(range(24))
    truth = np.concatenate([data.factors[::-1, :, :3], data.factors[..., 3:]], -1)
    edited = edit(model, data, [(data[::-1], "still")])
    assert np.abs(edited - 1.0 * model.network.autoencoder.world.info.render(truth)).max() <= 1


def test_a_run_keeps_its_kinds_for_any_data(dot_model, dots):
    assert concept_kinds(dot_model) == concept_kinds(dot_model, dots(1, length=1))
    assert "m" in kinds(dot_model)
    assert still_concepts(load("boba-1")).tolist() == [False, False, True]


def test_a_damaged_record_is_ignored(oracle):
    model, data = oracle(count=4)
    (model.path / "concepts.json").write_text("{")
    with pytest.warns(ClapWarning, match="damaged"):
        assert kinds(model, data)[3:] == "mm"


def test_names_and_units_reach_edit_and_encode(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = generate("boba-1", 20)
    data.save("a.npz")
    _, y, colour = np.moveaxis(data.factors, -1, 0)
    words = np.array(["blue", "red", "yellow", "pink", "aqua"])[colour.astype(int)]
    labelled(tmp_path / "l.csv", **{"height (cm)": 128 - 2 * y, "paint": words})
    for line, status in (
        ("name boba-1 a.npz --labels l.csv", 2),
        ("name boba-1 a.npz --labels l.csv --out m", 0),
        ("name boba-1 a.npz --labels l.csv --out m", 2),
        ("encode m a.npz --out z.npz", 0),
        ("edit m a.npz --donor a.npz --concepts height,still --out e.png", 0),
        ("edit m a.npz --donor a.npz --concepts width --out e.png", 2),
    ):
        assert main(line.split()) == status, line
    assert "still, moving, height, paint" in capsys.readouterr().err
    with np.load("z.npz") as file:
        assert file["names"].tolist() == ["", "height", "paint"] and file["units"][1] == "cm"
        assert file["still"].tolist() == [False, False, True]
        assert np.abs(file["values"][..., 1] - (128 - 2 * y)).max() < 0.5
    assert find_concepts(load("m"), ["paint", 0]) == [0, 2] and not concept_names(load("boba-1"))


def test_an_angle_is_named_in_degrees_and_a_stray_label_is_not(oracle, tmp_path):
    model, data = oracle("spinner", 20, np.diag([1, 1, 1, -3 / np.pi]))
    model.network.autoencoder.angles = (3,)
    degrees, stray = np.degrees(data.factors[..., 3]), np.random.default_rng(0).random((20, 16))
    area = data.factors[..., 2] ** 2
    with pytest.raises(InputError, match="tracks stray"):
        name_concepts(model, data, labelled(tmp_path / "l.csv", stray=stray))
    with pytest.warns(ClapWarning, match="tracks stray"):
        name_concepts(model, data, labelled(tmp_path / "l.csv", turn=degrees, stray=stray, a=area))
    values = named_values(model, model.encode(data))
    assert set(values) == {"turn", "a"} and values["a"] == pytest.approx(area, rel=1e-4)
    assert np.abs((values["turn"] - degrees + 60) % 120 - 60).max() < 0.01


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("frame,x", "{n},{n}", "which frames"),
        ("sequence,frame,x", "{n},0,{n}", "line 4 labels no frame"),
        ("sequence,frame,x", "0,0,{n}", "again"),
        ("sequence,frame,still", "0,{n},{n}", "cannot be a name"),
        ("sequence,frame,x", "0,{n},1", "must differ"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, header, row, message):
    (tmp_path / "l.csv").write_text("\n".join([header, *(row.format(n=n) for n in range(9))]))
    with pytest.raises(InputError, match=message):
        name_concepts(load("boba-1"), generate("boba-1", 2), tmp_path / "l.csv", tmp_path / "m")
    assert not (tmp_path / "m").exists()


def test_a_straight_fit_wins_over_a_closer_cubic_one():
    # In one throw the height is a parabola of x, and y measures it with a little noise.
    x = np.linspace(-1, 1, 20)
    codes = np.stack([x, x**2 + 0.02 * np.sin(99 * x)], -1)[..., None]
    labels = [Label("height", "", 1 - x**2, np.ones(20, bool))]
    (name,) = _match(codes, labels, (), np.zeros(2, bool))
    assert name.concept == 1 and len(name.scale.coefficients) == 2


@pytest.mark.parametrize(
    ("title", "remark"),
    [("Remarks", "blurred"), ("Remarks", ""), ("Remarks", "2"), ('"Notes, by me"', "see above")],
)
def test_a_column_of_remarks_is_left_out(tmp_path, title, remark):
    data = generate("boba-1", 12)
    rows = [f"{s},3,{data.factors[s, 3, 1]},{remark * (s % 5 == 0)}" for s in range(12)]
    (path := tmp_path / "l.csv").write_text("\n".join([f"sequence,frame,height,{title}", *rows]))
    with pytest.warns(ClapWarning, match="left out"):
        model = name_concepts(load("boba-1"), data, path, tmp_path / "m")
    assert {a: name.name for a, name in concept_names(model).items()} == {1: "height"}


def test_a_column_of_numbers_and_words_is_left_out(tmp_path):
    data = generate("boba-1", 20)
    notes = np.where(np.arange(20)[:, None] % 7, np.arange(12).astype(str), "see above")
    labels = labelled(tmp_path / "l.csv", height=data.factors[..., 1], Remarks=notes)
    with pytest.warns(ClapWarning, match="In Remarks, line 2"):
        assert concept_names(name_concepts(load("boba-1"), data, labels, tmp_path / "m"))


@pytest.mark.parametrize("written", [0, 2, 3])
def test_a_copy_that_fails_can_be_tried_again(tmp_path, monkeypatch, written):
    data, outcomes = generate("boba-1", 20), iter([None] * written)
    labels = labelled(tmp_path / "l.csv", height=data.factors[..., 1])

    def fill_the_disk(descriptor):
        if next(outcomes, "full"):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space"):
        patch.setattr(os, "fsync", fill_the_disk)
        name_concepts(load("boba-1"), data, labels, tmp_path / "m")
    assert (
        concept_names(name_concepts(load("boba-1"), data, labels, tmp_path / "m"))[1].score > 0.99
    )
