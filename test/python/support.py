"""What the Python tests share."""

import itertools

import pytest
import torch

import attnc
from attnc import testing

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
on_both = pytest.mark.parametrize("device", DEVICES)

# Each description costs the emulator a compile, so the tests that can use this one do.
SHARED = {"heads": 4, "kv_heads": 2, "head_dim": 64, "dtype": "f16", "cache": "paged(16)", "mask": "causal"}


def shared(description=None, **fields):
    """An operation whose kernels stay loaded for the tests that follow."""
    return attnc.Attention.from_key(attnc.Attention(description, **fields).key)


def product(**axes):
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def grid(emulated=(), gpu=()):
    """Calls `check(device, **case)` for each case. The GPU also runs the emulator's cases."""

    def name(device, case):
        return "-".join([device, *(f"{key}={value}".replace(" ", "")[:32] for key, value in case.items())])

    cases = [pytest.param("cpu", case, id=name("cpu", case)) for case in emulated]
    cases += [pytest.param("cuda", case, id=name("cuda", case), marks=pytest.mark.gpu) for case in [*emulated, *gpu]]

    def decorate(check):
        def test(device, case):
            check(device, **case)

        return pytest.mark.grid(pytest.mark.parametrize(("device", "case"), cases)(test))

    return decorate


def causal(at):
    return at.kv_pos <= at.q_pos


def softcap(cap):
    return (lambda s, _: cap * torch.tanh(s / cap)) if cap else None


def integers(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def fields_of(**fields):
    return attnc.Attention(**fields).fields


def assert_meets_contract(fields, arguments, out, lse=None, **meaning):
    expected, expected_lse = testing.attend(fields, arguments, **meaning)
    errors = testing.compare(out, expected, lse, expected_lse)
    assert errors.within(testing.tolerance(fields)), errors
