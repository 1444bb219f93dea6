import contextlib
import json
import math
import os

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from harness.errors import RunFailure
from harness.ranks.channel import ProtocolError, decode
from harness.ranks.messages import TensorNode
from harness.ranks.process_memory import ProcessMemory
from harness.ranks.remote import RemoteTensor, remote_tree
from harness.ranks.trees import ByteLimit, Foreign, TreeFile, locate, map_tensors, named_tensors, raw_bytes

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
DTYPES = st.sampled_from(["torch.float16", "torch.qint8", "os", 3])
TENSORS = st.tuples(
    st.just("TensorNode"), DTYPES, st.lists(NUMBERS, max_size=3), NUMBERS, st.lists(NUMBERS, max_size=3)
)
DESCRIPTIONS = st.recursive(
    TENSORS | NUMBERS, lambda inner: st.tuples(st.just("ListNode"), st.lists(inner, max_size=4))
)


@given(DESCRIPTIONS)
@example(["ListNode", [["TensorNode", "torch.float16", [7, 7], 0, [7, 1]]] * 2])
def test_no_description_makes_the_judge_hold_more_than_the_cap(description):
    os.ftruncate(FILE, 4096)
    for read in (TreeFile(FILE, 100).read, lambda node: read_remotely(node, ByteLimit(100), AnyMemory())):
        with contextlib.suppress(ProtocolError, RunFailure):
            tree = read(decode(json.dumps([["Staged", description]])).buffers)
            assert sum(len(raw_bytes(tensor)) for _, tensor in named_tensors(tree)) <= 100


class AnyMemory:
    def read(self, addresses, run_bytes):
        assert len(addresses) * run_bytes <= 100
        return torch.zeros(len(addresses), run_bytes, dtype=torch.uint8)


OWN_MEMORY = ProcessMemory(os.getpid())


def read_remotely(node, limit, memory=OWN_MEMORY):
    return map_tensors(RemoteTensor.cpu, remote_tree(node, memory, limit), RemoteTensor)


@st.composite
def views(draw):
    """Of a fresh tensor: sliced with steps, and with its dimensions in any order."""
    sizes = draw(st.lists(st.sampled_from([1, 2, 5, 150]), min_size=1, max_size=3))
    whole = torch.arange(math.prod(sizes)).to(draw(st.sampled_from([torch.uint8, torch.int16, torch.int64])))
    slices = tuple(slice(draw(st.integers(0, 1)), None, draw(st.sampled_from([1, 1, 2, 70]))) for _ in sizes)
    return whole, whole.view(sizes)[slices].permute(draw(st.permutations(range(len(sizes)))))


@given(views(), st.randoms(use_true_random=False))
def test_a_remote_tensor_reads_and_writes_what_the_tensor_would(pair, random):
    whole, view = pair
    remote = remote_tree(locate(view), OWN_MEMORY, ByteLimit())
    rows = torch.tensor(random.sample(range(len(view)), len(view) // 2), dtype=torch.int64)
    assert torch.equal(remote.cpu(), view) and torch.equal(remote.index_select(0, rows), view[rows])

    values, expected = view[rows] + 1, whole.clone()
    expected.as_strided(view.shape, view.stride(), view.storage_offset())[rows] = values
    remote.index_copy_(0, rows, values)
    assert torch.equal(whole, expected)


def test_an_address_outside_a_ranks_memory_is_a_wrong_answer():
    with pytest.raises(RunFailure, match="outside its memory") as raised:
        read_remotely(TensorNode("torch.int32", (4,), 8, (1,)), ByteLimit())
    assert raised.value.verdict == "wrong"
