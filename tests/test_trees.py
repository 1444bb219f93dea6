import contextlib
import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import RunFailure
from harness.ranks.channel import ProtocolError
from harness.ranks.trees import Foreign, TreeFile, named_tensors, raw_bytes

FILE = os.memfd_create("trees")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int32, torch.float8_e4m3fnuz, torch.bool])
def test_tensors_of_any_layout_arrive_whole(dtype):
    square = torch.arange(12).view(3, 4).to(dtype)
    tree = {"a": [square.t(), square[:, 1], square[:0], square[1, 1], square[:1, 2].expand(5)], "b": 3, "c": None}
    arrived = TreeFile(FILE).read(TreeFile(FILE).write(tree))
    assert (arrived["b"], arrived["c"]) == (3, None)
    for sent, received in zip(tree["a"], arrived["a"], strict=True):
        assert received.dtype == dtype and received.float().tolist() == sent.float().tolist()


def test_other_objects_arrive_as_their_types_name_only():
    assert TreeFile(FILE).read(TreeFile(FILE).write([range(3)])) == [Foreign("range")]


NUMBERS = st.sampled_from([-1, 0, 1, 7, 2**40, 2**63, 2**70, 1.5, True, None])
TENSORS = st.fixed_dictionaries(
    {"dtype": st.sampled_from(["torch.float16", "torch.qint8", "os", 3]), "shape": st.lists(NUMBERS), "offset": NUMBERS}
)


@given(st.recursive(TENSORS | NUMBERS, lambda inner: st.lists(inner) | st.dictionaries(st.just("dict"), inner)))
def test_no_description_makes_the_judge_hold_more_than_the_cap(description):
    os.ftruncate(FILE, 4096)
    with contextlib.suppress(ProtocolError, RunFailure):
        tree = TreeFile(FILE, 100).read(description)
        assert sum(len(raw_bytes(tensor)) for _, tensor in named_tensors(tree)) <= 100
