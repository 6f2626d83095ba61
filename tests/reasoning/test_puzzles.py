import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clap_pyro.data.grids import load_grid
from clap_pyro.errors import InputError
from clap_pyro.reasoning import sample_puzzles

SPRITES, ROOM = (5, 6, 3, 3, 4, 4), (10, 10, 10, 4, 4, 4)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    sizes=st.lists(st.integers(3, 10), min_size=6, max_size=6),
    rules=st.lists(st.integers(1, 3), min_size=1, max_size=3),
    answers=st.sampled_from(["easy", "hard", "balanced"]),
    seed=st.integers(0, 2**32),
)
def test_one_answer_is_right_and_hard_ones_break_one_rule(sizes, rules, answers, seed):
    puzzles = sample_puzzles(sizes, 50, np.random.default_rng(seed), answers=answers, rules=rules)
    context = puzzles.context
    assert ((puzzles.panels >= 0) & (puzzles.panels < sizes)).all()

    # The rules, as a solver would read them off the first two rows.
    ruled = (np.ptp(context[:, :3], axis=1) == 0) & (np.ptp(context[:, 3:6], axis=1) == 0)
    np.testing.assert_array_equal(ruled, puzzles.ruled)
    assert set(ruled.sum(1)) <= set(rules)
    assert (context[:, 6] == context[:, 7])[ruled].all()

    broken = ((puzzles.answers != context[:, 7:]) & ruled[:, None]).sum(2)
    is_solution = np.arange(6) == puzzles.solution[:, None]
    np.testing.assert_array_equal(broken == 0, is_solution)
    if answers == "hard":
        assert (broken[~is_solution] == 1).all()


def test_no_factor_is_all_distinct_in_both_full_rows():
    rows = np.sort(sample_puzzles(ROOM, 500, np.random.default_rng(0)).rows[:, :2], axis=2)
    assert not (np.diff(rows, axis=2) > 0).all((1, 2)).any()


@pytest.mark.parametrize(
    "sizes, answers, expected",
    [
        (SPRITES, "hard", (0.32, 0.74)),
        (SPRITES, "easy", (0.10, 0.84)),
        (ROOM, "hard", (0.40, 0.83)),
        (ROOM, "easy", (0.13, 0.88)),
    ],
)
def test_shortcuts_score_as_on_disentanglement_libs_puzzles(sizes, answers, expected):
    shortcuts = sample_puzzles(sizes, 4000, np.random.default_rng(0), answers=answers).shortcuts()
    assert (shortcuts["answers_only"], shortcuts["last_row"]) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("sizes", [SPRITES, ROOM])
@pytest.mark.parametrize("rules", [[1], [1, 2, 3]])
def test_balanced_answers_hide_the_solution(sizes, rules):
    puzzles = sample_puzzles(sizes, 8000, np.random.default_rng(0), answers="balanced", rules=rules)
    assert puzzles.shortcuts()["answers_only"] == pytest.approx(1 / 6, abs=0.015)
    agreement = (puzzles.answers[:, :, None] == puzzles.answers[:, None]).sum(2)
    for guess in (agreement.sum(2).argmin(1), (agreement == 1).sum(2).argmax(1), 0):
        assert np.mean(guess == puzzles.solution) == pytest.approx(1 / 6, abs=0.015)


def test_panels_are_drawn_at_their_grid_levels():
    grid, rng = load_grid("rendered-room", 16), np.random.default_rng(0)
    puzzles = sample_puzzles(grid.puzzle_sizes, 2, rng)
    expected = grid.render(grid.from_puzzle_levels(puzzles.answers[1]))
    np.testing.assert_array_equal(puzzles.render(grid, rng)[1, 8:], expected)


@pytest.mark.parametrize(
    "sizes, options",
    [((2, 3, 3), {}), (ROOM, {"rules": [7]}), (ROOM[:5], {"answers": "balanced"})],
)
def test_impossible_puzzles_are_refused(sizes, options):
    with pytest.raises(InputError):
        sample_puzzles(sizes, 1, np.random.default_rng(0), **options)


def test_decoy_answers_defeat_both_shortcuts_and_still_have_one_solution():
    puzzles = sample_puzzles((5, 6, 3, 3, 4, 4), 500, np.random.default_rng(0), answers="decoy")
    assert puzzles.shortcuts()["last_row"] == pytest.approx(1 / 6)
    assert puzzles.shortcuts()["answers_only"] == pytest.approx(1 / 6, abs=0.05)
    upper = puzzles.rows[:, :2]
    assert np.array_equal((upper == upper[:, :, :1]).all((1, 2)), puzzles.ruled)
    fits = ((puzzles.answers == puzzles.context[:, 7:]) | ~puzzles.ruled[:, None]).all(2)
    assert np.array_equal(fits, np.eye(6, dtype=bool)[puzzles.solution])
