"""The Wild Relation Network (Barrett et al. 2018), and the study's search space."""

from itertools import pairwise, product
from typing import Annotated

import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.reasoning.puzzles import CHOICES, CONTEXT

_POSITIONS = CONTEXT + 1


class WReNConfig(BaseModel):
    """One point of the search space. ``dropout`` is the probability of dropping a unit."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    learning_rate: PositiveFloat = 1e-3
    edge_width: PositiveInt = 256
    edge_depth: PositiveInt = 2
    graph_width: PositiveInt = 128
    graph_depth: PositiveInt = 1
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    standardise: bool = False


def wren_search_space() -> list[WReNConfig]:
    """The study's 288 configurations."""
    axes = {
        "learning_rate": (1e-2, 1e-3, 1e-4),
        "edge_width": (256, 512),
        "edge_depth": (2, 3, 4),
        "graph_width": (128, 256),
        "graph_depth": (1, 2),
        "dropout": (0.0, 0.25, 0.5, 0.75),
    }
    points = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return [WReNConfig.model_validate(point) for point in points]


class WReN(nn.Module):
    """Scores each answer as f(Σᵢⱼ g(eᵢ, eⱼ)), over the ordered pairs of its nine panels.

    Takes the embeddings ``(puzzle, 14, embedding)`` of eight context panels and six answers,
    and gives logits ``(puzzle, 6)``.
    """

    tags: Tensor

    def __init__(self, embedding_size: int, config: WReNConfig | None = None) -> None:
        super().__init__()
        config = config or WReNConfig()
        self.dropout = config.dropout
        self.first = nn.Linear(2 * (embedding_size + _POSITIONS), config.edge_width)
        self.edge = _relu_layers([config.edge_width] * config.edge_depth)
        self.graph = _relu_layers([config.edge_width] + [config.graph_width] * config.graph_depth)
        self.standardise = (
            nn.BatchNorm1d(config.edge_width, affine=False) if config.standardise else nn.Identity()
        )
        self.score = nn.Linear(config.graph_width, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")  # LeCun's
                nn.init.zeros_(layer.bias)
        position = torch.arange(CONTEXT + CHOICES).clamp(max=CONTEXT)
        self.register_buffer("tags", torch.eye(_POSITIONS)[position], persistent=False)

    def forward(self, embeddings: Tensor) -> Tensor:
        """64 context pairs, shared by all answers, and 17 for each answer: 166 in all."""
        panels = self._tagged(embeddings)
        # The first layer is linear in each half of a pair, so it sees each panel only once.
        left_weight, right_weight = self.first.weight.chunk(2, dim=1)
        left, right = F.linear(panels, left_weight, self.first.bias), F.linear(panels, right_weight)
        left_context, left_answer = left.split([CONTEXT, CHOICES], dim=1)
        right_context, right_answer = right.split([CONTEXT, CHOICES], dim=1)
        to_context = self._edges(left[:, :, None] + right_context[:, None]).sum(2)
        shared, own = to_context.split([CONTEXT, CHOICES], dim=1)
        own = own + self._edges(right_answer[:, :, None] + left_context[:, None]).sum(2)
        own = own + self._edges(left_answer + right_answer)
        return self._logits(shared.sum(1, keepdim=True) + own)

    def naive(self, embeddings: Tensor) -> Tensor:
        """The definition, with 81 pairs for each answer: 486 in all. For checking."""
        context, answers = self._tagged(embeddings).split([CONTEXT, CHOICES], dim=1)
        nine = torch.cat([context[:, None].expand(-1, CHOICES, -1, -1), answers[:, :, None]], dim=2)
        pairs = torch.cat(torch.broadcast_tensors(nine[:, :, :, None], nine[:, :, None]), dim=-1)
        edges = self._edges(self.first(pairs.flatten(0, 3)))
        return self._logits(edges.view(len(nine), CHOICES, _POSITIONS**2, -1).sum(2))

    def _tagged(self, embeddings: Tensor) -> Tensor:
        return torch.cat([embeddings, self.tags.expand(len(embeddings), -1, -1)], dim=-1)

    def _edges(self, first_layer: Tensor) -> Tensor:
        # Flat, because an in-place ReLU on a reshaped output would copy it in the backward pass.
        return self.edge(first_layer.relu_().flatten(0, -2)).view(first_layer.shape)

    def _logits(self, summed_edges: Tensor) -> Tensor:
        hidden = self.graph(self.standardise(summed_edges.flatten(0, 1)))
        # One mask for the whole batch, as in the study: answers must be compared on equal terms.
        mask = F.dropout(hidden.new_ones(hidden.shape[-1]), self.dropout, self.training)
        return self.score(hidden * mask).view(-1, CHOICES)


def _relu_layers(sizes: list[int]) -> nn.Sequential:
    layers = [(nn.Linear(*pair), nn.ReLU(inplace=True)) for pair in pairwise(sizes)]
    return nn.Sequential(*(module for layer in layers for module in layer))
