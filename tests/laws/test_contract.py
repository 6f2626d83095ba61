from dataclasses import replace

import pyro.distributions as dist
import pytest
import torch
from torch import nn

from clap_pyro import RandomFunction
from clap_pyro.laws import ANP, CNP, GP, NP
from clap_pyro.testing import CHECKS, ContractError, check_law
from tests.laws import user_laws

KERNELS = ["rbf", "matern12", "matern32", "matern52", "periodic", "linear", "deep", "rbf+periodic"]


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("family", [NP, CNP, ANP, GP])
def test_built_in_families_keep_the_contract(family, check):
    check_law(family, check)


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_keeps_the_contract(kernel):
    check_law(GP, kernel=kernel)


class Average(RandomFunction):
    def __init__(self, spec):
        super().__init__(spec)
        self.gain = nn.Parameter(torch.ones(spec.concepts, 1))

    def summary(self, points):
        return points.average(points.z)

    def predict(self, latent, context, x_target):
        return dist.Normal(self.gain * self.summary(context) + 0 * x_target[..., :1], 1.0)


def with_summary(summary):
    return type("Broken", (Average,), {"summary": lambda self, points: summary(points)})


def masked_sum(points):
    return (points.z * points.mask.unsqueeze(-1)).sum(-3, keepdim=True)


class Forgetful(Average):
    def __init__(self, spec):
        super().__init__(spec)
        self.unsaved = torch.randn(())

    def summary(self, points):
        return super().summary(points) + self.unsaved


class Unplated(Average):
    def parse(self, points, x_target):
        return dist.Normal(self.summary(points), 1.0)


class Interpolating(Average):
    def summary(self, points):
        gaps = (points.x.unsqueeze(-3) - points.x.unsqueeze(-4)).abs().sum(-1)
        repeats = (gaps == 0).sum((-2, -3))[..., None, :, None] - points.x.shape[-3]
        return super().summary(points) / (repeats == 0)


@pytest.mark.parametrize(
    ("check", "law"),
    [
        ("shapes", with_summary(lambda p: p.z.mean(1, keepdim=True))),
        ("shapes", with_summary(lambda p: p.average(p.z) - p.z.mean())),
        ("shapes", Unplated),
        ("order", with_summary(lambda p: p.z[..., :1, :, :])),
        ("masking", with_summary(lambda p: p.z.mean(-3, keepdim=True))),
        (
            "empty_context",
            with_summary(lambda p: masked_sum(p) / p.mask.sum(-2)[..., None, :, None]),
        ),
        ("duplicates", Interpolating),
        ("independence", with_summary(lambda p: p.average(p.z).flip(-2))),
        ("gradients", with_summary(lambda p: p.average(p.z).detach())),
        ("saving", Forgetful),
    ],
)
def test_the_contract_rejects_a_broken_law(check, law):
    check_law(Average, check)
    with pytest.raises(ContractError, match=f"^{check}"):
        check_law(law, check)


@pytest.mark.parametrize("law", ["Oscillator", "GuidedLine", "LineWithEvidence", "Module"])
def test_programs_keep_the_contract(law):
    check_law(getattr(user_laws, law))


@pytest.mark.parametrize("law", ["Counted", "Blend", "ShortForm", "Relaxed"])
def test_any_distribution_keeps_the_contract(law):
    check_law(getattr(user_laws, law), "masking", "gradients", "saving")


class Centred(user_laws.Line):
    def model(self, x):
        return super().model(x - x.mean(-3, keepdim=True))


class Unmasked(user_laws.LineWithEvidence):
    def evidence(self, points):
        return super().evidence(replace(points, mask=points.mask | True))


@pytest.mark.parametrize("law", [Centred, Unmasked])
def test_the_contract_rejects_a_program_that_reads_masked_points(law):
    with pytest.raises(ContractError, match=r"^masking.*differs from deleting"):
        check_law(law, "masking")


def test_widening_is_asked_for_by_name():
    check_law(user_laws.Line, "widening")
    check_law(GP, "widening")
    with pytest.raises(ContractError, match=r"^widening.*far off"):
        check_law(Average, "widening")
