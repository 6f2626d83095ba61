import numpy as np
import pytest
import torch

from clap_pyro.data.grids import load_grid
from clap_pyro.errors import InputError
from clap_pyro.reasoning import (
    PanelCNN,
    PanelTable,
    ReasoningConfig,
    WReN,
    WReNConfig,
    sample_puzzles,
    train_wren,
    wren_search_space,
)
from clap_pyro.reasoning.embeddings import panel_numbers


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize(
    "options", [{}, {"edge_depth": 4, "graph_depth": 2, "dropout": 0.5}, {"standardise": True}]
)
def test_shared_pairs_give_the_naive_scores_and_gradients(options):
    wren = WReN(5, WReNConfig(edge_width=16, graph_width=16, **options)).double()
    embeddings = torch.randn(3, 14, 5, dtype=torch.float64)
    results = []
    for forward in (wren, wren.naive):
        torch.manual_seed(1)
        scores = forward(embeddings)
        results.append((scores, torch.autograd.grad(scores.square().sum(), [*wren.parameters()])))
    torch.testing.assert_close(*results)


def test_the_edge_network_sees_166_pairs_instead_of_486():
    wren, rows = WReN(5, WReNConfig(edge_width=4)), []
    wren.edge.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    wren(torch.zeros(1, 14, 5))
    wren.naive(torch.zeros(1, 14, 5))
    assert (sum(rows[:-1]), rows[-1]) == (166, 486)


def test_scores_follow_the_answers_when_they_are_reordered():
    wren, embeddings, order = WReN(5).eval(), torch.randn(2, 14, 5), torch.randperm(6)
    reordered = torch.cat([embeddings[:, :8], embeddings[:, 8 + order]], dim=1)
    torch.testing.assert_close(wren(reordered), wren(embeddings)[:, order], atol=1e-4, rtol=1e-4)


def test_search_space():
    assert len(set(wren_search_space())) == 288


def test_embeddings_are_those_of_the_puzzles_panels():
    grid, rng = load_grid("rendered-room", 16), np.random.default_rng(0)
    grid.puzzle_sizes = (3,) * 6
    puzzles = sample_puzzles(grid.puzzle_sizes, 20, rng)
    numbers, images = panel_numbers(grid, puzzles.panels, rng), puzzles.render(grid, rng)

    pixels = PanelTable.of_encoder(grid, lambda images: images)(numbers)
    np.testing.assert_array_equal(pixels, images.reshape(20, 14, -1))
    integers = PanelTable.of_factors(grid, one_hot=False)(numbers)
    np.testing.assert_array_equal(integers, puzzles.panels / 2 - 0.5)
    one_hot = PanelTable.of_factors(grid, one_hot=True)(numbers)
    np.testing.assert_array_equal(one_hot.unflatten(2, (6, 3)), np.eye(3)[puzzles.panels])
    cnn = PanelCNN(grid, "fast")
    torch.testing.assert_close(cnn(numbers)[3], cnn.network(torch.from_numpy(images[3])))


def test_the_papers_cnn_gives_1024_values():
    assert PanelCNN(load_grid("rendered-room"))(np.zeros((1, 14), int)).shape == (1, 14, 1024)


def test_a_wren_learns_from_true_factors(tmp_path):
    grid = load_grid("rendered-sprites")
    config = ReasoningConfig(
        answers="easy", rules=[3], steps=400, evaluate_every=200, evaluation_puzzles=300
    )
    wren = WReNConfig(edge_width=24, graph_width=32, learning_rate=0.02, standardise=True)
    curve = train_wren(grid, PanelTable.of_factors(grid, one_hot=False), wren, config, tmp_path)
    assert [row["step"] for row in curve] == [200, 400]
    assert curve[-1]["accuracy"] > 0.5
    with pytest.raises(InputError, match="other settings or codes"):
        train_wren(grid, PanelTable.of_factors(grid, one_hot=True), wren, config, tmp_path)
