"""A law from a GPyTorch kernel. It needs the gpytorch extra. From the repository's root:

clap-pyro train boba-1 --law examples.gpytorch_law:RationalQuadratic --minutes 2 --out runs/rq
"""

import gpytorch
import torch
from torch import Tensor, nn

from clap_pyro import LawSpec
from clap_pyro.laws import GP


class DenseKernel(nn.Module):
    """GPyTorch's batch axis is the concept axis. Its lazy result is made a plain tensor."""

    def __init__(self, kernel: gpytorch.kernels.Kernel) -> None:
        super().__init__()
        self.kernel = kernel.double()

    def forward(self, x: Tensor) -> Tensor:
        return self.kernel(x).to_dense()


class RationalQuadratic(GP):
    def __init__(self, spec: LawSpec) -> None:
        batch = torch.Size([spec.concepts])
        shape = gpytorch.kernels.RQKernel(ard_num_dims=spec.input_size, batch_shape=batch)
        kernel = gpytorch.kernels.ScaleKernel(shape, batch_shape=batch)
        super().__init__(spec, kernel=DenseKernel(kernel))
