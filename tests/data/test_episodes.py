import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from clap_pyro.data.episodes import Evidence, choose, draw_split, gather, in_between

quick = settings(derandomize=True, deadline=None, database=None, max_examples=80)
masks = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12))


@quick
@given(masks, st.integers(1, 4), st.integers(0, 3), st.integers(2, 12), st.sampled_from([0, 1]))
def test_a_split_partitions_observed_frames(observed, least, extra, frames, window):
    observed[:, 0] |= ~observed.any(1)
    rng = np.random.default_rng(0)
    context, target = draw_split(observed, rng, (least, least + extra), frames, window)
    used = np.minimum(observed.sum(1), frames)
    assert not (context & target).any()
    assert not ((context | target) & ~observed).any()
    assert ((context | target).sum(1) == used).all()
    assert (target.sum(1) >= np.clip(used - 1, 1, least)).all()
    assert (target.sum(1) <= least + extra).all()
    assert (context.any(1) == (used > 1)).all()


@quick
@given(masks)
def test_gather_fetches_the_chosen_frames_and_no_others(chosen):
    labels = np.arange(1, chosen.size + 1).reshape(chosen.shape)
    x = np.where(chosen, labels, np.nan)[..., None]
    frames = gather(x, chosen, images=lambda *at: torch.from_numpy(labels[at]))
    assert frames.y.tolist() == labels[chosen].tolist()
    assert frames.mask.sum(1).tolist() == chosen.sum(1).tolist()
    assert frames.pack(frames.x, 1).flatten().tolist() == frames.y.tolist()
    assert frames.pad(frames.y, 0).tolist() == (frames.x[..., 0] * frames.mask).tolist()


def test_choose_is_uniform_and_differs_between_rows():
    available = np.tile([True, False, True, True, True], (4000, 1))
    shares = choose(available, 1, np.random.default_rng(0)).mean(0)
    np.testing.assert_allclose(shares, [0.25, 0, 0.25, 0.25, 0.25], atol=0.02)


def test_made_up_targets_lie_on_the_line_between_real_points():
    chosen = np.array([[True, True, False, True], [False, True, False, False]])
    x = np.tile(np.arange(1.0, 5.0)[:, None], (2, 1, 1))
    frames = gather(
        x, chosen, concepts=lambda *at: Evidence(torch.tensor(3 * x[at][..., None]).float())
    )
    made = in_between(frames, 200, np.random.default_rng(0))
    torch.testing.assert_close(made.loc.squeeze(-1), 3 * made.x)
    assert 1 <= made.x[0].min() < 1.1 and 3.9 < made.x[0].max() <= 4 and (made.x[1] == 2).all()


def encoded(x):
    """One sequence, whose concept is its squared inputs."""
    chosen = np.ones(x.shape[:2], bool)
    return gather(
        x, chosen, concepts=lambda *at: Evidence(torch.tensor(x[at][:, None] ** 2).float())
    )


def test_made_up_targets_join_neighbouring_inputs_in_any_file_order():
    x = np.array([3.0, 0, 4, 1, 2])
    made = in_between(encoded(x[None, :, None]), 200, np.random.default_rng(0))
    expected = np.interp(made.x.flatten(), np.sort(x), np.sort(x) ** 2)
    np.testing.assert_allclose(made.loc.flatten(), expected, atol=1e-5)


def test_made_up_targets_on_a_grid_lie_on_all_its_edges_and_nowhere_else():
    cells = np.indices((3, 3)).reshape(2, 9).T - 1.0
    x = in_between(encoded(cells[None]), 300, np.random.default_rng(0)).x[0].numpy()
    assert ((x == x.round()).sum(1) == 1).all()
    assert len(np.unique(np.floor(x) + np.ceil(x), axis=0)) == 12


def test_a_stretch_is_judged_by_the_inputs():
    rng = np.random.default_rng(0)
    order, observed = rng.permutation(200), np.ones((300, 200), bool)
    angles = 2 * np.pi * order / 200
    for x in (order[:, None], np.stack([np.cos(angles), np.sin(angles)], -1)):
        inputs = np.broadcast_to(x, (300, *x.shape))
        context, target = draw_split(observed, rng, (1, 1), 4, 1.0, x=inputs)
        # A stretch holds at most 20 frames with probability log(21 / 4) / log(200 / 4) = 0.42.
        assert np.mean([np.ptp(order[row]) < 20 for row in context | target]) > 0.35
