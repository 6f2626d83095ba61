from itertools import cycle, islice

import pytest

from clap_pyro import Config, InputError
from clap_pyro.data import BUILTIN_NAMES
from clap_pyro.laws import NP
from clap_pyro.runtime.build import build, resolved
from clap_pyro.runtime.config import read_toml, scheduled
from clap_pyro.training import preset, preset_names
from clap_pyro.training.corpus import fitting_size
from clap_pyro.training.request import Request
from clap_pyro.vision.layout import Layout


def test_every_built_in_name_is_a_preset():
    assert set(BUILTIN_NAMES) <= set(preset_names())


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_takes_any_law_and_any_model(name):
    # A scene's layout fixes how many concepts there are.
    count = len(Layout().concepts(3)) if preset(name).model.networks == "scene" else 5
    laws = ",".join(islice(cycle(["np", "cnp", "anp", "gp"]), count))
    config = preset(name).updated({"model": {"law": laws}})
    assert build(config.model, (64, 64, 3), 2).concepts == count
    for kind in ("np", "gqn"):
        assert list(resolved(preset(name, model=kind).model).baseline_options) == [kind]


def test_paper_hyperparameters():
    config = preset("crpm-double-circle-paper")
    objective, training = config.objective, config.training
    assert (objective.beta_target, objective.beta_function, objective.beta_tc) == (300, 300, 10000)
    assert (training.batch_size, training.learning_rate, config.model.sigma_z) == (512, 3e-4, 0.1)
    assert preset("mpi3d-paper").episodes.frames == 8


def test_a_file_changes_only_its_keys_and_one_budget_replaces_the_other(tmp_path):
    file = tmp_path / "c.toml"
    file.write_bytes(b"\xef\xbb\xbf[training]\r\nsteps = 7\r\n[model]\r\nimage_size = 32\r\n")
    base = preset("boba-1")
    config = base.updated(read_toml(file))
    assert (config.training.steps, config.training.minutes) == (7, None)
    assert config.model == base.model.model_copy(update={"image_size": (32, 32)})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"training": {"batch": 3}}, "unknown key 'training.batch'.*batch_size"),
        ({"trainer": {}}, "unknown key 'trainer'.*training"),
        ({"training": {"batch_size": 0}}, "training.batch_size = 0"),
        ({"training": {"steps": 1, "minutes": 1}}, "not both"),
        ({"training": {"minutes": float("nan")}}, "training.minutes"),
        ({"model": {"image_size": 30}}, "multiple of 8"),
        ({"model": {"law": "gpp"}}, "Unknown law 'gpp'"),
        ({"model": {"law_options": {"np": {"depth": 2}}}}, "law_options.np.depth"),
        ({"model": {"law_options": {"np": {"latent_size": "big"}}}}, "latent_size = 'big'"),
        ({"model": {"network_options": {"pach": {}}}}, "network_options.pach"),
    ],
)
def test_a_mistake_names_its_key(changes, message):
    with pytest.raises(InputError, match=message):
        resolved(Config().updated(changes).model)


def test_a_config_file_as_people_type_it(tmp_path):
    (file := tmp_path / "c.toml").write_text('[model]\nlaw =\xa0"GP"\nconcepts = 3\n', "utf-8")
    assert Config().updated(read_toml(file)).model.concept_laws == ["gp"] * 3
    file.write_text("[model]\nlaw = gp\n")
    with pytest.raises(InputError, match=r"line 2.*'law = gp'.*quotes"):
        read_toml(file)


def test_a_schedule_joins_its_knots():
    assert [scheduled([(0.2, 0), (0.6, 8)], at) for at in (0, 0.3, 1)] == pytest.approx([0, 2, 8])


def test_the_default_size_keeps_the_aspect():
    assert [fitting_size(s) for s in ((480, 640), (28, 28), (2, 900))] == [
        (48, 64),
        (32, 32),
        (8, 64),
    ]


class Narrow(NP):
    pass


class Wide(NP):
    def __init__(self, spec, *, gain: float = 5.0):
        super().__init__(spec, gain=gain)


@pytest.mark.parametrize("law", ["np", "np,gp,anp", Narrow])
def test_a_familys_needs_reach_mixed_lists_and_subclasses(law):
    config = preset("crpm-triangle", law=law)
    assert (config.model.sigma_z, config.training.laws_share) == (0.03, 0.5)
    assert (config.episodes.targets, config.episodes.repeat_share) == ((2, 5), 0)
    assert [scheduled(config.objective.beta_target, at) for at in (0, 1)] == [0.01, 1]
    assert (
        Request.of(None, {"model.law": law}).on_preset("crpm-triangle").episodes == config.episodes
    )


def test_needs_yield_to_the_user_the_paper_and_a_presets_own_law():
    assert (
        Request.of({"model": {"sigma_z": 0.001}}, {"model.law": "np"})
        .on_preset("room")
        .model.sigma_z
        == 0.001
    )
    for name, law in [("boba-1-paper", "anp"), ("boba-1", "anp"), ("coil20", "anp")]:
        assert preset(name, law=law) == preset(name).updated({"model": {"law": law}})


def test_a_subclass_gets_its_familys_options_unless_it_has_its_own():
    model = Request.of(None, {"model.law": [Narrow, Wide]}).on_preset("boba-1").model
    assert [options["gain"] for options in model.law_options.values()] == [2, 5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_config_file_reads_the_same_however_it_was_saved(tmp_path, encoding, end):
    text = '# Größe: 360°, für André\n[model]\nlaw = "gp"\nconcepts = 3\n'
    (file := tmp_path / "c.toml").write_bytes(text.replace("\n", end).encode(encoding))
    assert read_toml(file) == {"model": {"law": "gp", "concepts": 3}}
