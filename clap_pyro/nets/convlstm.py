"""The convolutional LSTM of GQN, which the paper also uses to decode MPI3D."""

import torch
from torch import Tensor, nn


class ConvLSTMCell(nn.Module):
    def __init__(self, in_channels: int, channels: int, kernel: int = 5) -> None:
        super().__init__()
        self.gates = nn.Conv2d(in_channels + channels, 4 * channels, kernel, padding=kernel // 2)

    def forward(self, value: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        forget, admit, emit, update = self.gates(torch.cat([value, hidden], 1)).chunk(4, 1)
        cell = forget.sigmoid() * cell + admit.sigmoid() * update.tanh()
        return emit.sigmoid() * cell.tanh(), cell


class ConvLSTMDecoder(nn.Module):
    """One shared core on a 16 × 16 map adds its state to a 64 × 64 canvas at each step."""

    def __init__(self, channels: int, code_size: int, state: int = 64, steps: int = 4) -> None:
        super().__init__()
        self.state, self.steps = state, steps
        self.spread = nn.ConvTranspose2d(code_size, code_size, 16, 16)
        nn.init.normal_(self.spread.weight, std=code_size**-0.5)
        self.core = ConvLSTMCell(code_size, state)
        self.upsample = nn.ConvTranspose2d(state, state, 4, 4, bias=False)
        self.paint = nn.Conv2d(state, channels, 1)

    def forward(self, codes: Tensor) -> Tensor:
        drive = self.spread(codes[..., None, None])
        hidden = cell = total = drive.new_zeros(len(codes), self.state, 16, 16)
        for _ in range(self.steps):
            hidden, cell = self.core(drive, hidden, cell)
            total = total + hidden
        # Upsampling is linear, so the states are summed before it, on the small map.
        return self.paint(self.upsample(total)).sigmoid().permute(0, 2, 3, 1)
