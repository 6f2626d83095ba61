from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

from clap_pyro import Sequences, generate, training_step
from clap_pyro.nets import (
    DialAutoencoder,
    PaletteAutoencoder,
    PaperAutoencoder,
    PatchAutoencoder,
    SpriteAutoencoder,
    StackedLinear,
)
from clap_pyro.nets.base import from_patches, to_patches
from clap_pyro.runtime.build import build
from clap_pyro.scores import sse
from clap_pyro.training import preset


def weight_shapes(module, kinds=(nn.Conv2d, nn.ConvTranspose2d, nn.Linear)):
    return [tuple(layer.weight.shape) for layer in module.modules() if isinstance(layer, kinds)]


def test_paper_networks_have_the_papers_layers():
    network = build(preset("boba-1-paper").model, (64, 64, 3), 1).autoencoder
    assert weight_shapes(network.encoder) == [
        *[(32, 3, 4, 4), (32, 32, 4, 4), (64, 32, 4, 4), (128, 64, 4, 4), (256, 128, 4, 4)],
        *[(512, 256, 1, 1), (3, 512)],
    ]
    assert weight_shapes(network.decoder) == [
        *[(3, 128, 1, 1), (128, 64, 4, 4), (64, 32, 4, 4), (32, 32, 4, 4), (32, 32, 4, 4)],
        (32, 3, 4, 4),
    ]
    assert len(weight_shapes(network, nn.BatchNorm2d)) == 10


@pytest.mark.parametrize(
    ("name", "concepts", "aggregator", "parser", "predictor"),
    [
        ("boba-1", 3, [32, 256, 256, 64], [64, 128, 64], [48, 128, 128, 1]),
        ("boba-2", 6, [32, 256, 256, 256], [256, 256, 256], [144, 256, 256, 1]),
        ("crpm-triangle", 3, [32, 256, 256, 128], [128, 128, 128, 128], [80, 128, 128, 1]),
        ("crpm-double-triangle", 3, [32, 256, 256, 128], [128, 128, 128, 128], [80, 128, 128, 1]),
        ("crpm-circle", 2, [32, 256, 256, 128], [128, 128, 128], [80, 128, 128, 1]),
        ("crpm-double-circle", 3, [32, 256, 256, 128], [128, 128, 128], [80, 128, 128, 1]),
        ("mpi3d", 8, [32, 128, 128, 64], [64, 64, 128], [80, 128, 1]),
    ],
)
def test_paper_laws_follow_table_2(name, concepts, aggregator, parser, predictor):
    law = build(preset(f"{name}-paper").model, (64, 64, 3), 1).groups[0].function

    def sizes(mlp):
        shapes = weight_shapes(mlp, StackedLinear)
        assert {shape[0] for shape in shapes} == {concepts}
        return [shapes[0][1], *(shape[2] for shape in shapes)]

    assert sizes(law.summarise.embed_concept) == sizes(law.summarise.embed_input) == [1, 32, 16]
    assert [sizes(m) for m in (law.summarise.aggregator, law.parser, law.predictor)] == [
        aggregator,
        parser,
        predictor,
    ]


def test_the_encoders_matrix_product_is_its_convolution():
    layer = PaperAutoencoder((64, 64, 1), 2).encoder.layers[12]
    maps = torch.randn(3, 128, 4, 4)
    torch.testing.assert_close(layer(maps), nn.functional.conv2d(maps, layer.weight, layer.bias))


def test_paper_networks_overfit_a_few_sequences(tmp_path, quick_train):
    data = Sequences(generate("crpm-triangle", 4, seed=1).resized((16, 16)).to_array()[:, ::4])
    config = {
        "model": {"concepts": 3},
        "episodes": {"targets": [2, 2]},
        "objective": {"beta_target": 0.1, "beta_function": 0.1, "beta_tc": 0},
        "training": {"batch_size": 4, "learning_rate": 4e-3, "adam_betas": [0.9, 0.9]},
    }
    config["training"] |= {"validations": 1, "decay": True}
    model = quick_train(
        data, tmp_path, config, preset="crpm-triangle-paper", steps=250, validation=data
    )
    frames = torch.from_numpy(model.prepare(data).to_array())
    with torch.no_grad():
        error = sse(model.network.decode(model.network.encode(frames)), frames).mean()
    assert error < 0.2 * sse(model.network.mean_image, frames).mean()


def test_convlstm_decoder_overfits_a_few_frames():
    frames = torch.from_numpy(generate("boba-1", 2, seed=1).to_array()[:, 0]) / 255
    decoder, codes = PaperAutoencoder((64, 64, 3), 2, convlstm=True).decoder, torch.eye(2)
    optimizer = torch.optim.Adam(decoder.parameters(), 3e-3)
    for _ in range(70):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy(decoder(4 * codes), frames).backward()
        optimizer.step()
    assert sse(decoder(4 * codes), frames).mean() < 0.2 * sse(frames.mean(0), frames).mean()


@pytest.mark.parametrize("channels", [1, 3])
def test_patches_round_trip(channels):
    images = torch.randint(256, (2, 16, 24, channels), dtype=torch.uint8)
    patches = to_patches(images, 8)
    torch.testing.assert_close(patches[1, 4], images[1, 8:, 8:16].flatten() / 255)
    torch.testing.assert_close(from_patches(patches, 8, images.shape[1:]), images / 255)


def test_untrained_sprite_encoder_finds_both_balls():
    data = generate("boba-2", 20, seed=1)
    codes = SpriteAutoencoder((64, 64, 3), 6, objects=2).encode(torch.from_numpy(data.to_array()))
    found = 32 * (codes[..., :4].detach().numpy().reshape(-1, 2, 2) + 1)
    truth = data.factors.reshape(-1, 2, 3)[..., :2]
    gaps = np.minimum(*(np.abs(found - order).max((1, 2)) for order in (truth, truth[:, ::-1])))
    assert np.quantile(gaps, 0.95) < 1


@pytest.mark.parametrize("step", [training_step, nullcontext])
def test_a_confined_decoder_stays_within_the_codes_it_was_trained_on(step):
    networks = PatchAutoencoder((8, 8, 1), 2, confine=True)
    networks.encode(torch.rand(50, 8, 8, 1))  # No gradient follows, so this is only scoring.
    assert not networks.bounds.any()
    with step():
        codes = networks.encode(torch.rand(50, 8, 8, 1))
        (free := networks.decode(codes)).sum().backward()
    networks.eval()
    torch.testing.assert_close(networks.decode(codes), free)
    torch.testing.assert_close(networks.decode(codes[0] + 100), networks.decode(networks.bounds[1]))


def test_a_quarter_turn_turns_the_dials_direction_and_nothing_else():
    frames = torch.from_numpy(generate("crpm-circle", 3, seed=1).to_array()[:, 0])
    networks = DialAutoencoder((64, 64, 1), 4)
    networks.calibrate(frames)
    before, after = networks.encode(frames), networks.encode(frames.rot90(-1, (1, 2)))
    expected = torch.stack([-before[:, 1], before[:, 0], before[:, 2], before[:, 3]], 1)
    torch.testing.assert_close(after, expected, atol=1e-3, rtol=0)


def test_the_palette_finds_each_surface_and_reads_geometry_without_colour():
    colours = torch.rand(200, 2, 3) + 0.05
    colours /= colours.amax(-1, keepdim=True)
    frames = colours[:, [0] * 5 + [1] * 3, None].expand(-1, -1, 8, -1)
    networks = PaletteAutoencoder((8, 8, 3), 8, surfaces=2)
    networks.calibrate(frames)
    codes = networks.encode(frames)
    torch.testing.assert_close(codes[:, :6], colours.flatten(1), atol=0.01, rtol=0)
    torch.testing.assert_close(codes[:, 6:], codes[:1, 6:].expand(200, -1))
    torch.testing.assert_close(networks.decode(codes), frames, atol=0.15, rtol=0)
