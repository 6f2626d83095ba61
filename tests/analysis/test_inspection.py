"""Posteriors, tables and notebooks."""

import numpy as np
import pytest
from scipy.stats import norm

import clap_pyro
from clap_pyro import InputError, law_posterior, parse_laws
from clap_pyro.analysis import (
    concepts_to_pandas,
    concepts_to_xarray,
    curves_to_pandas,
    curves_to_xarray,
)
from tests.laws import user_laws


@pytest.fixture(scope="module")
def model(tmp_path_factory, quick_train, dots):
    laws = [user_laws.Line, user_laws.Line, user_laws.SampledEither, "np"]
    config = {"model": {"concepts": 4}}
    return quick_train(dots(8), tmp_path_factory.mktemp("<run>"), config, law=laws, steps=1)


@pytest.mark.parametrize("method", ["nuts", "svi"])
def test_a_conjugate_posterior_is_the_closed_form(model, dots, method):
    data = dots(2)
    found = law_posterior(
        model, data, 1, sequence=1, hide=[0, 1], method=method, draws=150, warmup=30, chains=1
    )
    z = model.encode(data)[1, 2:, 1, 0]
    design = np.stack([np.ones(4), model.domain.scaling.features(data.inputs[2:])[:, 0]], 1)
    covariance = np.linalg.inv(design.T @ design / 0.09 + np.diag([1, 1 / 4]))
    draws = np.concatenate([found.posterior[name].values for name in ("start", "slope")])
    white = np.linalg.solve(
        np.linalg.cholesky(covariance), draws - (covariance @ design.T @ z / 0.09)[:, None]
    )
    np.testing.assert_allclose(white.mean(1), 0, atol=0.3)
    np.testing.assert_allclose(np.cov(white), np.eye(2), atol=0.4)
    np.testing.assert_allclose(found.posterior["end"][0], draws.sum(0), atol=1e-6)
    np.testing.assert_allclose(found.observed_data["z"], z, atol=1e-6)
    np.testing.assert_array_equal(found.observed_data["input"], [1, 1.5, 2, 2.5])
    assert hasattr(found, "sample_stats") == (method == "nuts")


@pytest.mark.parametrize("size", [1, 2])
def test_arviz_reads_the_posterior_whichever_its_version(quick_train, dots, tmp_path, size):
    import arviz

    config = {"model": {"concept_size": size}}
    model = quick_train(dots(8), tmp_path, config, law=user_laws.Line, steps=1)
    found = law_posterior(model, dots(1), 0, hide=[1, 4], method="svi", warmup=3, draws=20)
    by_number = ("dim",) * (size > 1)
    assert found.posterior["slope"].dims == ("chain", "draw", *by_number)
    for group in (found.observed_data, found.posterior_predictive, found.log_likelihood):
        assert group["z"].dims[-1 - len(by_number) :] == ("frame", *by_number)
        np.testing.assert_array_equal(group["z"]["frame"], [0, 2, 3, 5])
        np.testing.assert_array_equal(group["z"]["input"], [0, 1, 1.5, 2.5])
    start = found.posterior["start"].values.reshape(2, 20, 1, size)
    slope = found.posterior["slope"].values.reshape(2, 20, 1, size)
    line = start + slope * model.domain.scaling.features(dots(1).inputs[[0, 2, 3, 5]])
    expected = norm.logpdf(model.encode(dots(1))[0, [0, 2, 3, 5], 0], line, 0.3)
    np.testing.assert_allclose(found.log_likelihood["z"], expected.squeeze(), atol=1e-4)
    summary = arviz.summary(found, var_names=["slope"], kind="stats", round_to="none")
    np.testing.assert_allclose(summary["mean"], slope.mean((0, 1, 2)), atol=1e-5)


def test_discrete_sites_are_in_the_posterior(model, dots):
    found = law_posterior(model, dots(1), 2, method="svi", warmup=3, draws=50).posterior
    assert set(found) == {"form", "rising", "size"} and found["form"].shape == (2, 50)
    assert set(np.unique(found["form"])) <= {0, 1} and (found["size"] > 0).all()
    with pytest.raises(InputError, match="NP: it has no priors"):
        law_posterior(model, dots(1), 3)


def test_a_readable_law_gives_its_likeliest_forms_constants(quick_train, dots, tmp_path):
    model = quick_train(dots(2), tmp_path, law="line", steps=1, validation=dots(1))
    found = law_posterior(model, dots(1), 1, method="svi", warmup=3, draws=100)
    predicted, z = found.posterior_predictive["z"], found.observed_data["z"]
    sampled = law_posterior(model, dots(1), 1, warmup=1, draws=4, chains=1)
    assert sampled.posterior.keys() == found.posterior.keys()
    assert "noise" in found.posterior and "kind" not in found.posterior
    assert (abs(predicted.mean(("chain", "draw")) - z) < 3 * predicted.std(("chain", "draw"))).all()


def test_concepts_and_curves_carry_the_users_inputs(model, dots):
    data = dots(2).hide([1])
    z, array = model.encode(data), concepts_to_xarray(model, data)["z"]
    np.testing.assert_array_equal(array.sel(input=1.5), z[:, 3])
    rows = concepts_to_pandas(model, data)
    assert len(rows) == 2 * 5 * 4
    assert rows.query("sequence == 1 and input == 2 and concept == 3")["z"].item() == z[1, 4, 3, 0]

    laws, inputs = parse_laws(model, data), [[[0.25], [1.0]], [[0.75], [2.0]]]
    curves = curves_to_xarray(model, laws, inputs, samples=3)
    np.testing.assert_array_equal(curves["input"], np.squeeze(inputs))
    expected = clap_pyro.law_curves(model, laws, inputs, samples=3)
    np.testing.assert_array_equal(curves["draws"], expected.draws)
    row = curves_to_pandas(model, laws, inputs, samples=3).query("input == 0.75 and concept == 1")
    assert row["mean"].item() == expected.mean[1, 0, 1, 0]


def test_notebooks_show_models_laws_and_sequences(model, dots):
    page = model._repr_html_()
    assert "Line, for concepts 0, 1; sites start, slope" in page and "<run>" not in page
    sheet = dots(2).hide([1])._repr_html_()
    assert (sheet.count("<img"), sheet.count("missing<br>0.5")) == (10, 2)
    assert "Law(concept=1, sequences=2, points=6" in parse_laws(model, dots(2))[1]._repr_html_()
