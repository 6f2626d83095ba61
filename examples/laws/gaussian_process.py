"""An exact Gaussian process with priors on its kernel, written out and through GPyTorch."""

import pyro
import pyro.distributions as dist

from clap_pyro import GaussianProcess, ProgramLaw


class Smooth(ProgramLaw):
    def model(self, x):
        length = pyro.sample("length", dist.LogNormal(-0.5, 1.0))
        variance = pyro.sample("variance", dist.LogNormal(-1.0, 1.0))
        noise = pyro.sample("noise", dist.LogNormal(-4.0, 1.0))

        def kernel(a, b):
            return variance * (-(a - b).square().sum(-1) / (2 * length**2)).exp()

        return GaussianProcess(x, kernel, noise)


class SmoothInGPyTorch(ProgramLaw):
    def __init__(self, spec):
        from gpytorch import kernels, priors

        super().__init__(spec)
        shape = kernels.RBFKernel(lengthscale_prior=priors.LogNormalPrior(-0.5, 1.0))
        self.kernel = kernels.ScaleKernel(shape, outputscale_prior=priors.LogNormalPrior(-1.0, 1.0))

    def model(self, x):
        noise = pyro.sample("noise", dist.LogNormal(-4.0, 1.0))
        return GaussianProcess(x, self.kernel, noise)
