import numpy as np
import pytest
import torch

import clap_pyro
from clap_pyro import (
    ClapWarning,
    InputError,
    Sequences,
    edit,
    law_curves,
    parse_laws,
    render_laws,
    swap_laws,
)
from clap_pyro.laws.law import as_measured


@pytest.fixture(scope="module", params=["np", "cnp", "anp", "gp", "np,gp,anp,cnp,gp"])
def model(request, tmp_path_factory, quick_train, dots):
    config = {"objective": {"beta_target": 0.01, "beta_function": 0.01}}
    return quick_train(dots(), tmp_path_factory.mktemp("run"), config, law=request.param, steps=80)


def test_swapping_every_law_regenerates_the_donor(model, dots):
    data, donor = dots(3, seed=1), dots(3, seed=2)
    edited = edit(model, data, [(donor, range(model.network.concepts))])
    np.testing.assert_array_equal(edited, edit(model, donor, []))
    assert (edited != edit(model, data, [])).any()


def test_swapping_one_law_leaves_the_others_exactly(model, dots):
    laws, donor = parse_laws(model, dots(3, seed=1)), parse_laws(model, dots(3, seed=2))
    own, theirs = (law_curves(model, each, samples=0).mean for each in (laws, donor))
    for concept in range(len(laws)):
        expected = own.copy()
        expected[:, :, concept] = theirs[:, :, concept]
        mixed = law_curves(model, swap_laws(laws, donor, [concept]), samples=0).mean
        np.testing.assert_array_equal(mixed, expected)
        assert (mixed != own).any()


def test_a_donor_may_have_other_inputs_and_another_length(model, dots):
    donor = Sequences(dots(1, length=9, seed=2).to_array(), np.linspace(0.1, 2.2, 9))
    laws, given = parse_laws(model, dots(3, seed=1)), parse_laws(model, donor)
    mixed = law_curves(model, swap_laws(laws, given, [1]), samples=0).mean
    own, theirs = (law_curves(model, each, samples=0).mean for each in (laws, given))
    np.testing.assert_allclose(mixed[:, :, 0], own[:, :, 0], atol=1e-6)
    np.testing.assert_allclose(mixed[:, :, 1], theirs[:, :, 1].repeat(3, 0), atol=1e-6)


def test_parsed_laws_predict_what_the_model_does(model, dots):
    data = dots(3, seed=1)
    drawn = render_laws(model, parse_laws(model, data, hide=[2, 3]), data.inputs[[2, 3]])
    np.testing.assert_allclose(drawn, model.predict(data, [2, 3])[:, [2, 3]].astype(int), atol=1)


def test_draws_carry_more_than_the_encoders_noise(model, dots):
    curves = law_curves(model, parse_laws(model, dots(2), hide=[2, 3, 4, 5]), samples=200)
    assert (curves.draws[:, :, 5].std(0).mean((0, 2)) > 1.1 * model.network.sigma_z).all()


def test_composition_takes_each_law_from_its_donor(dot_model, dots):
    data, first, second = (dots(2, seed=seed) for seed in (1, 2, 3))
    composed = edit(dot_model, data, [(first, [0]), (second, [1])])
    np.testing.assert_array_equal(composed, edit(dot_model, first, [(second, [1])]))


def test_slow_motion_passes_through_the_frames_and_extrapolation_warns(dot_model, dots):
    laws = parse_laws(dot_model, dots(2, seed=1))
    slow = render_laws(dot_model, laws, np.linspace(0, 2.5, 21))
    np.testing.assert_allclose(slow[:, ::4], render_laws(dot_model, laws).astype(int), atol=1)
    with pytest.warns(ClapWarning, match=r"outside the trained range \(0 to 2.5\)"):
        render_laws(dot_model, laws, [3.0])


def test_a_long_sequence_goes_by_windows(dot_model, dots):
    frames = dots(1, length=300, seed=1).to_array()
    data, hidden = Sequences(frames, np.linspace(0, 2.5, 300)), range(100, 140)
    short = dot_model.predict(Sequences(frames[:, 36:204], data.inputs[36:204]), range(64, 104))
    np.testing.assert_allclose(
        dot_model.predict(data, hidden)[:, 36:204], short.astype(int), atol=8
    )
    np.testing.assert_allclose(
        edit(dot_model, data, [])[:, 100:140], short[:, 64:104] * 1.0, atol=16
    )


def test_a_traversal_spans_the_concepts_range(dot_model, dots):
    data = dots(20, seed=1)
    codes, frames = dot_model.encode(data), clap_pyro.traverse(dot_model, data, 1, steps=3)
    last = torch.tensor([[codes[0, 0, 0, 0]], [np.quantile(codes[:, :, 1], 0.99)]]).float()
    expected = 255 * dot_model.network.decode(last).detach().clamp(0, 1)
    np.testing.assert_allclose(frames[0, -1], expected, atol=1)


@pytest.mark.parametrize(
    ("donors", "message"),
    [([(3, [2])], "no concept 2"), ([(3, [0]), (3, [0])], "two donors"), ([(2, [0])], "has 2")],
)
def test_a_wrong_edit_is_refused(dot_model, dots, donors, message):
    with pytest.raises(InputError, match=message):
        edit(dot_model, dots(3), [(dots(count), concepts) for count, concepts in donors])


def test_a_measured_angle_is_kept_across_its_wrap():
    x, z = torch.tensor([[[0.0], [1.0]]]), torch.tensor([[[0.99], [0.5]]])
    law = clap_pyro.Law(0, x, z, torch.tensor([[True, False]]), deviation=torch.full_like(z, 0.02))
    kept = as_measured(law, torch.tensor([[[-0.8], [0.1]]]), x, period=2.0)
    assert kept.flatten().tolist() == pytest.approx([1.03, 0.1])
