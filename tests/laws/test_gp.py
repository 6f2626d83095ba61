import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from clap_pyro import InputError, LawSpec, Points
from clap_pyro.laws import GP

HALF = kernels.ConstantKernel(0.5)
LINEAR = kernels.ConstantKernel(0.1) * kernels.DotProduct(1.0)


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("rbf", HALF * kernels.RBF(0.5)),
        ("matern12", HALF * kernels.Matern(0.5, nu=0.5)),
        ("matern32", HALF * kernels.Matern(0.5, nu=1.5)),
        ("matern", HALF * kernels.Matern(0.5, nu=2.5)),
        ("periodic", HALF * kernels.ExpSineSquared(1.0, 2.5)),
        ("linear", LINEAR),
        ("rbf + linear", HALF * kernels.RBF(0.5) + LINEAR),
    ],
)
def test_the_posterior_is_scikit_learns(name, kernel):
    law = GP(LawSpec(1, 2, 1, sigma_z=0.2), kernel=name)
    x, z, x_target = torch.randn(1, 7, 1, 1), torch.randn(1, 7, 1, 2), torch.randn(1, 4, 1, 1)
    mask = torch.tensor([True, True, False, True, True, False, True])
    ours = law.parse(Points(x, z, mask.view(1, 7, 1)), x_target).base_dist

    reference = GaussianProcessRegressor(kernel, alpha=0.2**2 + 0.1**2, optimizer=None)
    reference.fit(x[0, mask, 0].double(), z[0, mask, 0].double())
    mean, covariance = reference.predict(x_target[0, :, 0].double(), return_cov=True)
    np.testing.assert_allclose(ours.mean.detach()[0, 0, 0].T, mean, atol=1e-5)
    np.testing.assert_allclose(ours.covariance_matrix.detach()[0, 0, 0].mT, covariance.T, atol=1e-5)


def test_a_singular_kernel_still_factors():
    law = GP(LawSpec(1, 1, 1, sigma_z=0.01), kernel="linear")
    x = torch.linspace(-1, 1, 100).view(1, 100, 1, 1)
    draw = law.parse(Points(x, 3 * x, torch.ones(1, 100, 1, dtype=torch.bool)), x).rsample()
    torch.testing.assert_close(draw.flatten().float(), 3 * x.flatten(), atol=0.1, rtol=0)


def test_an_unknown_kernel_is_named():
    with pytest.raises(InputError, match="Unknown kernel 'rfb'"):
        GP(LawSpec(1, 1, 1, 0.1), kernel="linear+rfb")
