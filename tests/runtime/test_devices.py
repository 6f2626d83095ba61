"""Choosing a device, with a stand-in for the card."""

import pytest
import torch

from clap_pyro import ClapWarning, InputError
from clap_pyro.reasoning import run_study, study
from clap_pyro.runtime import devices


@pytest.fixture(autouse=True)
def card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(devices, "_try_kernels", lambda device: None)


def test_a_working_card_is_the_default():
    assert devices.choose_device() == torch.device("cuda", 0)


def test_an_unsupported_card_gives_way_to_the_cpu_unless_it_was_asked_for(monkeypatch):
    def fail(device):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider")

    monkeypatch.setattr(devices, "_try_kernels", fail)
    with pytest.warns(ClapWarning, match=r"no kernel image is available\)\. Using the CPU"):
        assert devices.choose_device() == torch.device("cpu")
    with pytest.raises(InputError, match="Use --device cpu"):
        devices.choose_device("cuda")


@pytest.mark.parametrize(
    ("device", "jobs", "used"), [("cuda", None, 2), ("cuda", 3, 3), ("cpu", None, 3)]
)
def test_a_study_starts_few_processes_on_a_card(monkeypatch, tmp_path, device, jobs, used):
    def stop(jobs, dask):
        raise InterruptedError(jobs)

    monkeypatch.setattr(study, "cpu_count", lambda: 3)
    monkeypatch.setattr(study, "_backend", stop)
    with pytest.raises(InterruptedError, match=f"^{used}$"):
        run_study("smoke", tmp_path, device=device, jobs=jobs)
