"""A workload's time is set beside its peer's, so the two must compute the same."""

import sys

import pytest
import torch
from conftest import BUILD, ROOT

import ug_tune

sys.path.insert(0, str(ROOT / "bench"))
import onednn
import peers
from workloads import EXTRAS, NAMES, Cli, kernel_arguments


@pytest.mark.parametrize("name", NAMES)
def test_a_workload_and_its_peers_agree(name, monkeypatch):
    # What is given to the compiler is the subject here, and compiling it takes minutes.
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    torch.manual_seed(0)
    path, *flags = kernel_arguments(name, "small")
    parameters = Cli(BUILD / "bin").parameters([path, *flags])
    arguments = [peers.make_argument(parameter, "cpu") for parameter in parameters]

    def copies():
        return [value.clone() if torch.is_tensor(value) else value for value in arguments]

    sizes = dict(flag.removeprefix("-D").split("=") for flag in flags if "=" in flag)
    kernel = ug_tune.tune(path, "cpu", sizes={k: int(v) for k, v in sizes.items()}, trials=1)
    ours = kernel(*(value for p, value in zip(parameters, copies(), strict=True) if p.is_input))
    for compiled in (False, True):
        peers.require_same(name, ours, peers.bind(name, parameters, copies(), compiled)())


@pytest.mark.parametrize("name", [name for name in NAMES + EXTRAS if hasattr(onednn, name)])
def test_onednn_agrees_with_eager(name):
    torch.manual_seed(0)
    parameters = Cli(BUILD / "bin").parameters(kernel_arguments(name))
    arguments = [peers.make_argument(parameter, "cpu") for parameter in parameters]
    wanted = peers.bind(name, parameters, [value.clone() for value in arguments])()
    forms = onednn.bind(name, parameters, arguments)
    assert forms
    for form in forms:
        got = form()
        assert got.is_contiguous() and got.dtype == wanted.dtype and got.shape == wanted.shape
        peers.require_same(name, got, wanted)
