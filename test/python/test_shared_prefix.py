"""A work list that holds shared prefixes, launched on a page table that has changed since."""

import pytest

import attnc
from attnc import testing
from support import SHARED, assert_meets_contract, causal, on_both, shared

SEQUENCES, PREFIX = 12, 1024


def prepared_batch(device):
    operation = shared(**SHARED)
    # A GPU has more SMs to keep busy, so it takes more for sharing to pay.
    prefix = PREFIX * (1 if device == "cpu" else 16)
    lengths = [(1, prefix + 20 * i) for i in range(SEQUENCES)]
    arguments = testing.random_arguments(operation.fields, lengths, device, shared_prefix=prefix)
    return operation, arguments, operation.prepare(**arguments)


def spoiled(out):
    assert (out.isnan().flatten(1).all(1) == out.isnan().flatten(1).any(1)).all()
    return out[:, 0, 0].isnan().nonzero().flatten().tolist()


@on_both
def test_other_pages_with_the_same_sharing_are_read(device):
    operation, arguments, prepared = prepared_batch(device)
    arguments["page_table"][:, :2] = arguments["page_table"][:, :2].flip(1)
    arguments["page_table"][:, 2] = arguments["page_table"][:, 3]
    assert_meets_contract(operation.fields, arguments, prepared.launch(**arguments), mask=causal)
    prepared.check()


@on_both
def test_a_sequence_that_left_its_group_is_stale(device):
    _, arguments, prepared = prepared_batch(device)
    arguments["page_table"][5, 40] = arguments["page_table"][5, 41]
    assert spoiled(prepared.launch(**arguments)) == [5]
    with pytest.raises(attnc.DeviceFault, match="not prepared"):
        prepared.check()


@on_both
def test_a_bad_shared_page_spoils_all_who_share_it(device):
    _, arguments, prepared = prepared_batch(device)
    arguments["page_table"][:, 40] = -1
    assert spoiled(prepared.launch(**arguments)) == list(range(SEQUENCES))
    with pytest.raises(attnc.DeviceFault, match="page id"):
        prepared.check()
