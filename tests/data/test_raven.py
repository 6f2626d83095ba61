"""The generator of Raven's matrices, and the reader of official files."""

import numpy as np
import pytest

from clap_pyro import InputError, load_data
from clap_pyro.data import generator_info, raven_puzzles, read_raven
from clap_pyro.data.generators import raven
from clap_pyro.data.readers.dispatch import known_set

HOLDS = {
    "constant": lambda g: (g == g[:, :1]).all(),
    "progression": lambda g: len(set(np.diff(g).ravel())) == 1 and g[0, 0] != g[0, 1],
    "arithmetic": lambda g: any((g[:, 0] + s * g[:, 1] == g[:, 2]).all() for s in (1, -1)),
    "distribute_three": lambda g: (
        len({frozenset(line) for line in (*g, *g.T)}) == 1 < len(set(g[0]))
    ),
}


@pytest.mark.parametrize("layout", raven.LAYOUTS.values())
def test_grids_follow_their_rules_and_candidates_are_balanced(layout):
    rng, seen = np.random.default_rng(0), set()
    ranges = [levels for slot in layout.slots for levels in slot.levels]
    for _ in range(100):
        factors, rules = raven.sample_with_rules(rng, layout)
        grids = factors.T.reshape(-1, 4, 3, 3)
        assert all(map(HOLDS["constant"], grids[:, 3]))
        for grid, rule, levels in zip(np.concatenate(grids[:, :3]), rules, ranges, strict=True):
            assert HOLDS[rule](grid) and np.isin(grid, levels).all()
        panels, target = raven.candidates(rng, layout, factors[8])
        assert (panels == factors[8]).all(1).tolist() == [n == target for n in range(8)]
        assert sorted((panels == factors[8]).sum(0))[:4] == [4, 4, 4, 8]
        seen |= {*rules, target}
    assert seen == {*HOLDS, *range(8)}


def test_a_shape_has_its_grey_and_its_area():
    square = generator_info("raven-center").render([2, 2, 4, 0])[..., 0]
    assert square[40, 40] == 140
    # At 160 px the half-side is int(80 × 0.5 / √2), and the outline reaches 1.5 px further.
    assert (square < 255).sum() == pytest.approx((28 + 1.5) ** 2, rel=0.05)


@pytest.fixture
def folder(tmp_path):
    puzzles = raven_puzzles("raven-center", 3)
    (tmp_path / "center_single").mkdir()
    for name, images, target in zip(
        ("2_train", "9_test", "10_train"), puzzles.images, puzzles.target, strict=True
    ):
        file = tmp_path / "center_single" / f"RAVEN_{name}.npz"
        np.savez(
            file,
            image=images[..., 0].repeat(2, 1).repeat(2, 2),
            target=target,
            structure=[b"Scene"],
        )
        file.with_suffix(".xml").write_text("<Data/>")
    return tmp_path, puzzles


def test_official_files_are_read_in_natural_order(folder):
    path, puzzles = folder
    found = read_raven(path, size=(80, 80))
    assert np.array_equal(found.images, puzzles.images)
    assert np.array_equal(found.target, puzzles.target)
    assert found.names[2] == "center_single/RAVEN_10_train.npz"


def test_as_sequences_they_lose_their_candidates_and_training_keeps_to_its_files(folder):
    path, puzzles = folder
    data = load_data(path, "train", size=(80, 80))
    assert data.shape[:2] == (2, 9) and data.observed.sum(0).tolist() == [2] * 8 + [0]
    assert np.array_equal(data.to_array()[:, :8], puzzles.images[[0, 2], :8])
    assert len(load_data(path)) == 3 and known_set(path / "center_single") == "raven-center"
    assert load_data(path / "center_single" / "RAVEN_9_test.npz").shape == (1, 9, 160, 160, 1)


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ({"images": np.zeros((2, 9, 8, 8))}, "no array 'image'"),
        ({"image": np.zeros((2, 14, 8, 8))}, r"shape \(2, 14, 8, 8\)"),
        ({"image": np.zeros((2, 16, 8, 8)), "target": [1, 8]}, "from 0 to 7"),
    ],
)
def test_other_files_are_refused(tmp_path, arrays, complaint):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=f"bad.npz.*{complaint}"):
        read_raven(tmp_path / "bad.npz")
