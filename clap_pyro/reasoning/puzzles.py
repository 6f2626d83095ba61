"""3 × 3 puzzles in which some factors are constant along each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from clap_pyro.data.grids import FactorGrid
from clap_pyro.errors import InputError

Answers = Literal["easy", "hard", "balanced", "decoy"]

CONTEXT, CHOICES = 8, 6


@dataclass(frozen=True)
class Puzzles:
    """A batch of puzzles, as factor levels."""

    context: np.ndarray  # (puzzle, 8, factor), row by row
    answers: np.ndarray  # (puzzle, 6, factor)
    solution: np.ndarray  # (puzzle,), the right answer's slot
    ruled: np.ndarray  # (puzzle, factor) bool

    def __len__(self) -> int:
        return len(self.solution)

    @property
    def panels(self) -> np.ndarray:
        """The context, then the answers: (puzzle, 14, factor)."""
        return np.concatenate([self.context, self.answers], axis=1)

    @property
    def rows(self) -> np.ndarray:
        """The solved matrices: (puzzle, row, column, factor)."""
        last = self.answers[np.arange(len(self)), self.solution, None]
        return np.concatenate([self.context, last], axis=1).reshape(len(self), 3, 3, -1)

    def render(self, grid: FactorGrid, rng: np.random.Generator) -> np.ndarray:
        """The panels' images: (puzzle, 14, H, W, 3) uint8."""
        levels = grid.from_puzzle_levels(self.panels)
        images = grid.observe(levels.reshape(-1, levels.shape[-1]), rng)
        return images.reshape(*levels.shape[:2], *images.shape[1:])

    def shortcuts(self) -> dict[str, float]:
        """The accuracy of two guessers that know the true factors but not the rules.

        ``answers_only`` takes the answer that shares most values with the other answers.
        ``last_row`` takes the one that matches most factors on which panels 7 and 8 agree.
        Ties are shared evenly.
        """
        agreement = (self.answers[:, :, None] == self.answers[:, None]).sum((2, 3))
        seventh, eighth = self.context[:, 6:7], self.context[:, 7:8]
        matches = ((self.answers == eighth) & (seventh == eighth)).sum(2)
        return {"answers_only": self._accuracy(agreement), "last_row": self._accuracy(matches)}

    def _accuracy(self, scores: np.ndarray) -> float:
        best = scores == scores.max(1, keepdims=True)
        return float(np.mean(best[np.arange(len(self)), self.solution] / best.sum(1)))


def sample_puzzles(
    sizes: Sequence[int],
    count: int,
    rng: np.random.Generator,
    *,
    answers: Answers = "hard",
    rules: Sequence[int] = (1, 2, 3),
) -> Puzzles:
    """Draw ``count`` puzzles over factors with ``sizes`` levels, such as ``grid.puzzle_sizes``.

    :param answers: an ``"easy"`` wrong answer is any panel that breaks a rule; a ``"hard"`` one
        breaks exactly one; a ``"balanced"`` set says nothing about which of its six is right.
        A ``"decoy"`` set says nothing even together with the last row.
    :param rules: each puzzle's number of ruled factors is drawn from these.
    """
    check_puzzles(sizes, answers, rules)
    levels, each = np.array(sizes), np.arange(count)
    rank = rng.random((count, len(levels))).argsort(1)
    if answers == "decoy":
        return _decoy_puzzles(levels, rank, rng.choice(rules, count), rng)
    ruled = rank < rng.choice(rules, count)[:, None]
    if answers == "balanced":
        choices, odd_slot = _balanced_answers(levels, count, rng)
        solution = odd_slot[each, rank.argmin(1)]
    else:
        solution = rng.integers(CHOICES, size=count)
        choices = _answers_around(solution, ruled, levels, answers == "hard", rng)
    return Puzzles(_context(choices[each, solution], ruled, levels, rng), choices, solution, ruled)


def check_puzzles(sizes: Sequence[int], answers: str, rules: Sequence[int]) -> None:
    if answers not in get_args(Answers):
        raise InputError(f"Unknown answers {answers!r}. Choose easy, hard, balanced or decoy.")
    if min(sizes) < 3:
        raise InputError(f"Puzzles need 3 or more levels of every factor, not {tuple(sizes)}.")
    if not rules or not 1 <= min(rules) <= max(rules) <= len(sizes):
        raise InputError(f"rules is {list(rules)}. Give numbers from 1 to {len(sizes)}.")
    if answers in ("balanced", "decoy") and len(sizes) != CHOICES:
        raise InputError(
            f"{answers.capitalize()} answers need six factors, not {len(sizes)}. Use hard ones."
        )
    if answers == "decoy" and max(rules) == CHOICES:
        raise InputError("Decoy answers need a factor without a rule. Give rules from 1 to 5.")


def _decoy_puzzles(
    levels: np.ndarray, rank: np.ndarray, rule_counts: np.ndarray, rng: np.random.Generator
) -> Puzzles:
    """Panels 7 and 8 agree on every factor, and each answer keeps as many of them as the others.

    With the factors on a ring, each answer keeps a run that starts at its own place. Only the
    first two rows show which run has the rules.
    """
    count = len(rank)
    starts = rng.random((count, CHOICES)).argsort(1)
    kept = (rank[:, None] - starts[..., None]) % CHOICES < rule_counts[:, None, None]
    last = rng.integers(levels, size=rank.shape)
    choices = (last[:, None] + ~kept * rng.integers(1, levels, size=kept.shape)) % levels
    solution = rng.integers(CHOICES, size=count)
    ruled = kept[np.arange(count), solution]
    context = _context(last, ruled, levels, rng)
    context[:, 6:] = last[:, None]
    return Puzzles(context, choices, solution, ruled)


def _context(
    right: np.ndarray, ruled: np.ndarray, levels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The eight panels that lead to ``right``."""
    high = np.broadcast_to(levels, ruled.shape)
    free = np.empty((*ruled.shape, 3, 3), np.int64)
    pending = np.ones_like(ruled)
    while pending.any():
        free[pending] = drawn = rng.integers(
            high[pending][:, None, None], size=(pending.sum(), 3, 3)
        )
        equal_pairs = (drawn[:, :2] == np.roll(drawn[:, :2], 1, axis=2)).sum(2)
        # Two constant rows, or two of three distinct values, would look like a rule.
        pending[pending.copy()] = (equal_pairs == 3).all(1) | (equal_pairs == 0).all(1)
    constant = rng.integers(levels[:, None], size=(*ruled.shape, 3))
    constant[..., 2] = right
    matrix = np.where(ruled[..., None, None], constant[..., None], free)
    return matrix.reshape(*ruled.shape, 9).swapaxes(1, 2)[:, :CONTEXT]


def _answers_around(
    solution: np.ndarray,
    ruled: np.ndarray,
    levels: np.ndarray,
    hard: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """A uniform right answer at its slot, and wrong ones drawn until they are wrong."""
    right = rng.integers(levels, size=ruled.shape)
    choices = np.repeat(right[:, None], CHOICES, axis=1)
    puzzle, slot = np.nonzero(np.arange(CHOICES) != solution[:, None])
    while len(puzzle):
        drawn = rng.integers(levels, size=(len(puzzle), len(levels)))
        rules = ruled[puzzle]
        if hard:
            broken = (rng.random(rules.shape) + rules).argmax(1)
            drawn = np.where(
                rules & (np.arange(len(levels)) != broken[:, None]), right[puzzle], drawn
            )
        choices[puzzle, slot] = drawn
        still_right = ((drawn == right[puzzle]) | ~rules).all(1)
        puzzle, slot = puzzle[still_right], slot[still_right]
    return choices


def _balanced_answers(
    levels: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Six answers, and for each factor the slot that alone has its value of that factor.

    Every slot is the odd one out on its own factor, so any of them could be the only right
    answer. The rules choose which, and the set is drawn without regard to them.
    """
    odd_slot = rng.random((count, len(levels))).argsort(1)
    odd_value = rng.integers(levels, size=(count, 1, len(levels)))
    shift = rng.integers(1, levels, size=(count, CHOICES, len(levels)))
    shift[np.arange(CHOICES)[:, None] == odd_slot[:, None]] = 0
    return (odd_value + shift) % levels, odd_slot
