"""The stand-in card refuses what CUDA refuses, and allows what it allows."""

import copy
import inspect
from contextlib import suppress

import numpy as np
import pytest
import torch
from torch import nn

REFUSED = {
    "a + b": "two devices",
    "b * a.sum()": "two devices",
    "torch.cat([a, b])": "two devices",
    "torch.stack([a[0], b[0]])": "two devices",
    "torch.add(a, other=b)": "two devices",
    "a.masked_fill(b > 1, 0)": "two devices",
    "a.gather(0, b.long())": "two devices",
    "b.sum().add_(a.sum())": "two devices",
    "nn.Linear(3, 1)(a)": "two devices",
    "nn.Linear(3, 1).to('cuda')(b)": "two devices",
    "a.numpy()": "NumPy",
    "np.asarray(a[1:])": "NumPy",
    "b[a.long()]": "indexed from the card",
    "b[None][:, a > 0]": "indexed from the card",
    "a.__setitem__([0, 1], b[:2])": "another device",
    "b.__setitem__(np.arange(2), a[:2])": "another device",
    "torch.randn(3, device='cuda', generator=torch.Generator())": "CPU generator",
    "a.normal_(generator=torch.Generator())": "CPU generator",
    "a.long() @ a.long()": "integers",
}
ALLOWED = {
    "a * b.sum()": "cuda",
    "b.sum() - a": "cuda",
    "a.where(a > 1, b[0])": "cuda",
    "a[b.long()]": "cuda",
    "a[b > 0]": "cuda",
    "a[np.arange(2)]": "cuda",
    "a.copy_(b)": "cuda",
    "a.__setitem__(slice(2), b[:2]) or a": "cuda",
    "a.__setitem__([0, 1], b[0]) or a": "cuda",
    "a.new_tensor([1.0])": "cuda",
    "a.to(torch.float64)": "cuda",
    "a.sort().indices": "cuda",
    "b.to(a)": "cuda",
    "b.type_as(a)": "cuda",
    "b.cuda()": "cuda",
    "copy.deepcopy(a)": "cuda",
    "torch.as_tensor(b, device=a.device)": "cuda",
    "torch.rand(3, device='cuda', generator=torch.cuda.default_generators[0])": "cuda",
    "nn.Linear(3, 1).to(device='cuda')(a)": "cuda",
    "copy.deepcopy(nn.Linear(3, 1).to('cuda')).weight": "cuda",
    "b[a.argmax()]": "cpu",
    "b.copy_(a)": "cpu",
    "b.expand_as(a)": "cpu",
    "a.to(b)": "cpu",
    "torch.from_numpy(a.cpu().numpy())": "cpu",
    "torch.zeros_like(a, device='cpu')": "cpu",
    "torch.arange(a.argmax())": "cpu",
    "torch.tensor([a[0], a[1]])": "cpu",
}


def evaluated(code):
    """``a`` is on the card, and ``b`` on the CPU."""
    a, b = torch.arange(3.0, device="cuda"), torch.arange(3.0)
    return eval(code, {"a": a, "b": b, "torch": torch, "nn": nn, "np": np, "copy": copy}), a, b


@pytest.mark.parametrize(("code", "reason"), REFUSED.items())
def test_it_refuses(card, code, reason):
    with pytest.raises(AssertionError, match=reason), card:
        evaluated(code)


@pytest.mark.parametrize(("code", "device"), ALLOWED.items())
def test_it_allows(card, code, device):
    with card:
        result, a, b = evaluated(code)
        assert [tensor.device.type for tensor in (result, a, b)] == [device, "cuda", "cpu"]


def test_a_fault_names_its_line_even_if_errors_are_caught(card):
    with pytest.raises(AssertionError) as failure, card, suppress(Exception):
        line = inspect.currentframe().f_lineno + 1
        torch.distributions.Normal(torch.zeros(2), 1).log_prob(torch.ones(2, device="cuda"))
    assert f"test_standin.py:{line}: sub: its tensors are on two devices" in str(failure.value)


def test_gradients_lie_with_their_tensors(card):
    with card:
        a, b = torch.ones(2, device="cuda", requires_grad=True), torch.ones(2, requires_grad=True)
        (a * b.to(a)).sum().backward()
        assert (a.grad.device.type, b.grad.device.type) == ("cuda", "cpu")


def test_a_default_device_reaches_new_tensors(card):
    with card, torch.device("cuda"):
        assert torch.distributions.Normal(0.0, 1.0).sample().is_cuda


def test_it_leaves_torch_as_it_was(card, monkeypatch):
    with card:
        tensor = torch.ones(2, device="cuda")
    monkeypatch.undo()
    assert tensor.is_cpu
    assert card.generator not in torch.cuda.default_generators
