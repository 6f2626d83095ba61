"""Encoders, decoders, likelihoods and laws from outside: by name, as classes and as instances."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from torch import nn

import clap_pyro
from clap_pyro import ClapWarning, InputError, LawSpec
from clap_pyro.cli import main
from clap_pyro.laws import GP, NP
from clap_pyro.nets import Autoencoder, NormalLikelihood
from clap_pyro.registry import KINDS, LIKELIHOODS
from clap_pyro.testing import ContractError, check_decoder, check_encoder, check_likelihood

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_networks.py"
Encoder, Decoder = map(runpy.run_path(str(EXAMPLE)).get, ("Encoder", "Decoder"))
SHAPE, SPEC = (16, 16, 1), LawSpec(2, 1, 1, 0.04)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.key)
def test_each_row_names_its_class_both_ways(kind):
    assert [kind.name(kind.find(name)) for name in kind.built_in] == list(kind.built_in)


def test_the_example_is_short_and_trains_through_the_command(tmp_path, monkeypatch, capsys, dots):
    assert len(EXAMPLE.read_text().splitlines()) <= 40
    check_encoder(Encoder)
    check_decoder(Decoder, features=4)
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "nets.py")
    dots().save("a.npz")
    Path("c.toml").write_text('[model.encoder_options."nets:Encoder"]\nfeatures = 8')
    parts = "--encoder nets:Encoder --decoder nets:Decoder"
    assert main(f"train a.npz --out r --steps 100 --config c.toml {parts}".split()) == 0
    model = clap_pyro.load("r", allow=True)
    assert model.network.autoencoder.encoder.patches.out_channels == 8
    scores = clap_pyro.evaluate(model, dots(20, seed=1), [2], repeats=1, concepts=False)
    assert scores["targets"]["2"]["mean"] < scores["targets"]["2"]["mean_image"] / 2

    del sys.modules["nets"]
    for line in ("encode r a.npz --out e.npz", "train a.npz --from r --out again"):
        assert main(line.split()) == 2 and "--allow nets:Encoder" in capsys.readouterr().err
    assert "nets" not in sys.modules
    assert main(["encode", "r", "a.npz", "--out=e.npz", "--allow=nets:Encoder,nets:Decoder"]) == 0
    with np.load("e.npz") as file:
        np.testing.assert_array_equal(file["concepts"], model.encode("a.npz"))
    del sys.modules["nets"]


class Both(Autoencoder):
    def __init__(self, shape, code_size, *, features: int = 2):
        super().__init__(
            shape, Encoder(shape, code_size, features=features), Decoder(shape, code_size)
        )


@pytest.mark.parametrize(
    ("parts", "classes"),
    [
        ({"encoder": Encoder}, ["Encoder", "PatchDecoder"]),
        ({"decoder": Decoder, "likelihood": "laplace"}, ["PatchEncoder", "Decoder"]),
        ({"decoder": "sprite", "likelihood": "bernoulli"}, ["PatchEncoder", "SpriteDecoder"]),
        ({"networks": Both}, ["Encoder", "Decoder"]),
    ],
)
def test_either_half_may_be_replaced(tmp_path, quick_train, dots, parts, classes):
    model = quick_train(dots(), tmp_path, **parts)
    loaded = clap_pyro.load(tmp_path, allow=list(parts.values()))
    assert [type(half).__name__ for half in loaded.network.autoencoder.children()] == classes
    assert LIKELIHOODS.name(loaded.network.likelihood) == parts.get("likelihood", "normal")
    np.testing.assert_array_equal(loaded.predict(dots(2), [1]), model.predict(dots(2), [1]))
    frames = torch.from_numpy(dots(1).to_array())
    torch.testing.assert_close(loaded.network.encode(frames), loaded.network.encode(frames / 255))


def test_a_built_in_instance_is_saved_with_its_own_options_and_weights(tmp_path, quick_train, dots):
    law = NP(SPEC, latent_size=3)
    nn.init.constant_(first := next(law.parameters()), 7)
    model = quick_train(dots(), tmp_path, law=law)
    loaded = clap_pyro.load(tmp_path)
    options = loaded.config.model.law_options["np"]
    assert (options["latent_size"], options["gain"], loaded.config.model.sigma_z) == (3, 1, 0.04)
    trained = next(loaded.network.groups[0].function.parameters())
    assert (first == 7).all() and 0 < (trained - 7).abs().max() < 0.1
    np.testing.assert_array_equal(loaded.predict(dots(2), [1]), model.predict(dots(2), [1]))


class Stretched(GP):
    def __init__(self, spec, *, stretch: float = 1.0):
        super().__init__(spec)
        self.hidden = stretch

    def predict(self, latent, context, x_target):
        return super().predict(self.hidden * latent, context, x_target)


def test_an_instance_is_never_remade_with_other_options(tmp_path, quick_train, dots):
    parts = {"law": Stretched(SPEC, stretch=2.0), "encoder": Encoder(SHAPE, 2, features=3)}
    expected = quick_train(dots(), tmp_path, **parts).predict(dots(2), [1])
    with pytest.raises(InputError, match=r"allow=\[instance\]"):
        clap_pyro.load(tmp_path, allow=[Stretched, parts["encoder"]])
    with pytest.warns(ClapWarning, match="made differently"):
        clap_pyro.load(tmp_path, allow=[Stretched(SPEC, stretch=3.0), parts["encoder"]])
    again = [Stretched(SPEC, stretch=2.0), Encoder(SHAPE, 2, features=3)]
    np.testing.assert_array_equal(
        clap_pyro.load(tmp_path, allow=again).predict(dots(2), [1]), expected
    )
    assert quick_train(dots(), tmp_path, resume=True, steps=7, **parts).history()[-1]["step"] == 7


class Argumentless(Encoder):
    def __init__(self):
        super().__init__(SHAPE, 2)


class ChannelsFirst(Decoder):
    def forward(self, codes):
        return super().forward(codes).movedim(-1, 1)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"decoder": ChannelsFirst}, r"into \(2, 16, 16, 1\), but it gave \(2, 1, 16, 16\)"),
        ({"encoder": "resnet"}, "Unknown encoder 'resnet'"),
        ({"encoder": Argumentless}, r"\(shape, code_size\)"),
        ({"likelihood": Encoder}, "subclass of PixelLikelihood"),
        ({"encoder": Encoder, "model": "gqn"}, "networks of its own"),
        ({"law": GP(LawSpec(2, 1, 3, 0.1))}, "input_size = 3"),
        ({"law": [GP(SPEC), GP(SPEC)]}, "same instance"),
    ],
)
def test_a_part_that_does_not_fit_is_refused(tmp_path, quick_train, dots, parts, message):
    with pytest.raises(InputError, match=message):
        quick_train(dots(), tmp_path, **parts)


@pytest.mark.parametrize("name", LIKELIHOODS.built_in)
def test_the_likelihoods_keep_the_contract_and_match_pyro(name):
    check_likelihood(likelihood := LIKELIHOODS.find(name))
    mean, frame = 0.1 + 0.8 * torch.rand(SHAPE), torch.rand(SHAPE).round()
    plain = {
        "normal": dist.Normal(mean, 0.2),
        "laplace": dist.Laplace(mean, 0.2 / 2**0.5),
        "bernoulli": dist.Bernoulli(mean),
    }[name]
    found = likelihood(SHAPE)(mean, 0.2).log_prob(frame)
    torch.testing.assert_close(found, plain.log_prob(frame).sum())


def altered(base, change):
    return type("Broken", (base,), {"forward": lambda *a: change(a[0], base.forward(*a))})


class Unsaved(Encoder):
    def __init__(self, shape, code_size):
        super().__init__(shape, code_size)
        self.offset = torch.randn(code_size)

    def forward(self, frames):
        return super().forward(frames) + self.offset


@pytest.mark.parametrize(
    ("name", "check", "part"),
    [
        ("shapes", check_decoder, ChannelsFirst),
        ("shapes", check_encoder, altered(Encoder, lambda _, z: z.squeeze())),
        ("repeatability", check_encoder, altered(Encoder, lambda _, z: z + torch.rand_like(z))),
        ("independence", check_encoder, altered(Encoder, lambda _, z: z - z.mean(0))),
        ("gradients", check_decoder, altered(Decoder, lambda _, y: y.detach())),
        ("saving", check_encoder, Unsaved),
        ("shapes", check_likelihood, altered(NormalLikelihood, lambda _, p: dist.Normal(p.loc, 1))),
    ],
)
def test_the_contracts_reject_a_broken_part(name, check, part):
    with pytest.raises(ContractError, match=f"^{name}"):
        check(part)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("domain.shape", [10**6, 10**6, 3]),
        ("domain.shape", [16, -16, 1]),
        ("domain.shape", [16, 16, 10**9]),
        ("domain.shape", [17, 3, 1]),
        ("config.model.concept_size", 10**9),
        ("config.model.network_options.patch.decoder_width", 10**30),
        ("config.model.network_options.patch.decoder_width", 60_000),
    ],
)
def test_an_absurd_size_in_a_run_is_refused(tmp_path, path, value):
    run = Path(__file__).parents[1] / "released" / "format-1" / "patch-np"
    file = shutil.copytree(run, tmp_path / "run") / "run.json"
    table = description = json.loads(file.read_text())
    *tables, key = path.split(".")
    for name in tables:
        table = table[name]
    table[key] = value
    file.write_text(json.dumps(description))
    with pytest.raises(InputError, match=r"run\.json"):
        clap_pyro.load(file.parent)
