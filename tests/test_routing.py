import codecs

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file
from support import assert_passed, case, invoke, run

from harness.catalog.cases import CaseBook
from harness.catalog.problems import find_problem
from harness.catalog.shapes import load_shapes
from problems.moe.routing import Router
from problems.moe.trace_text import parse_table
from problems.moe.traces import load_trace

BOOK = CaseBook(find_problem("dispatch-combine"), load_shapes())
IDS = [[3, 0, 12], [7, -1, 1], [15, 14, 2]]


def router(line):
    return Router.of(BOOK.parse(line)[0].spec)


def routed(line, seed=0, tokens=50):
    return np.concatenate(router(line).route([tokens] * 8, np.random.default_rng(seed)))


@given(
    st.sampled_from(["routing: uniform", "routing: grouped", "routing: one_rank", "routing: one_expert", "skew: 1.1"]),
    st.integers(2, 6),
    st.integers(1, 8),
    st.integers(0, 99),
)
def test_every_routing_names_distinct_experts(kind, local, top_k, seed):
    indices = routed(f"{case(8 * local, top_k)}; {kind}", seed, 3)
    assert indices.shape == (24, top_k) and indices.dtype == np.int32
    assert all(len(set(row) & set(range(8 * local))) == top_k for row in indices.tolist())


@given(st.floats(1.2, 8), st.integers(0, 99))
def test_the_busiest_rank_gets_the_stated_share(skew, seed):
    rows = np.bincount(routed(case(256, 8, skew=skew), seed, 200).ravel() // 32, minlength=8)
    assert rows.max() == pytest.approx(skew * rows.mean(), abs=1)


@pytest.mark.parametrize(("model", "size", "groups"), [("DeepSeek-V3", 32, 4), ("DeepSeek-V2", 20, 3)])
def test_the_group_limited_gate(model, size, groups):
    used = [len(set(row)) for row in routed(f"model: {model}; max_num_tokens: 8; routing: grouped") // size]
    assert max(used) == groups


def test_crowding_dropping_and_ragged_ranks():
    assert len(np.unique(routed(case(64, 1, routing="one_expert")))) == 1
    assert len(np.unique(routed(case(64, 6, routing="one_rank")) // 8)) == 1
    assert (routed(case(64, 6, dropped_percent=30)) == -1).mean() == pytest.approx(0.3, abs=0.04)
    assert {0, 9} <= set(router(case(max_tokens=9, tokens="ragged")).shape.public_counts())


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"skew": 5}, "skew can be at most 4"),
        ({"routing": "trace"}, "needs `trace: FILE`"),
        ({"routing": "grouped", "skew": 2}, "one kind of routing"),
        ({"routing": "grouped", "expert_groups": 3}, "equal groups"),
    ],
)
def test_impossible_routing(keys, complaint):
    with pytest.raises(ValueError, match=complaint):
        router(case(**keys))


SAVED = [
    b"3,0,12\n7,-1,1\n15,14,2",
    codecs.BOM_UTF8 + b"expert_0,expert_1,expert_2\r\n3,0,12\r\n\r\n7,-1,1\r\n,,\r\n15,14,2\r\n",
    "A\tB\tC\n3\t0\t12\n7\t-1\t1\n15\t14\t2\n".encode("utf-16"),
    b'sep=;\nRouting of layer 3;;\n\nE1;E2;E3;\n"3";0,0;12;\n7; -1 ;1;\n15;14;2;\n',
    b"# from savetxt\n3.0e+00 0.0e+00 1.2e+01\n7.0e+00 -1.0e+00 1.0e+00\n1.5e+01 1.4e+01 2.0e+00\n",
    b",3,0,,12\n,7,-1,,1\n,15,14,,2\n",
    b"(3, 0, 12)\n(7, -1, 1)\n(15, 14, 2)  # last\n",
    b",0,1,2\n0,3,0,12\n1,7,-1,1\n2,15,14,2\n",
    b"layer,token,Top 1,Top 2,Top 3,top1_weight\n4,the,3,0,12,0.5\n4,cat,7,-1,1,0.25\n4,sat,15,14,2,1\n",
    b"[[ 3,  0, 12],\n [ 7, -1,  1],\n [15, 14,  2]]\n",
]


@pytest.mark.parametrize("content", SAVED, ids=range(len(SAVED)))
def test_a_trace_as_people_save_it(tmp_path, content):
    (tmp_path / "t.CSV").write_bytes(content)
    assert load_trace(tmp_path / "t.CSV", 16, 3, True).tolist() == IDS


def test_binary_traces(tmp_path):
    np.save(tmp_path / "t.npy", np.array([IDS, IDS], ">i2"))
    save_file({"ids": np.array(IDS), "weights": np.ones((3, 3), np.float32)}, tmp_path / "t.safetensors", {"a": "b"})
    assert load_trace(tmp_path / "t.npy", 16, 3, True).tolist() == IDS * 2
    assert load_trace(tmp_path / "t.safetensors", 16, 3, True).tolist() == IDS


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("t.csv", b"1,2,3\n\n4,5\n", "t.csv:3: expected 3 values, found 2"),
        ("t.csv", b"1,2,3\n4,5,6,7\n", "t.csv:2: expected 3 values, found 4"),
        ("t.csv", b"1,2,x\n4,5,6\n", "t.csv:1: 'x' is not an expert id"),
        ("t.csv", b"1,2,3\n4,5,6.5\n", "t.csv:2: '6.5' is not an expert id"),
        ("t.csv", b"0,1,2,3\n", "t.csv:1: experts_per_token is 3, but this row has 4"),
        ("t.csv", b"token,expert_0,expert_1\n0,1,2\n", "t.csv:2: experts_per_token is 3, but this row has 2"),
        ("t.csv", b"a,b,c\n1,2,16\n", "t.csv:2: expert 16 is not among"),
        ("t.csv", b"1,2,1\n", "t.csv:1: expert 1 is named twice"),
        ("t.csv", b"1,2,-1\n", "t.csv:1: expert -1 .* is not allowed"),
        ("t.csv", b"#REF!,2,3\n4,5,6\n", "t.csv:1: '#REF!' is not an expert id"),
        ("t.csv", b"4;1.000;6\n", "t.csv:1: '1.000' could be read in two ways"),
        ("t.csv", b"4,(1),6\n", r"t.csv:1: '\(1\)' is not an expert id"),
        ("t.csv", b"a,b,c\n", "holds no tokens"),
        ("t.npy", b"1,2,3", "not a readable .npy"),
        ("t.safetensors", b"\xff" * 20, "not a readable .safetensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_trace_names_the_line(tmp_path, name, content, complaint):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=complaint):
        load_trace(tmp_path / name, 16, 3, False)


def test_a_pickle_is_not_loaded(tmp_path):
    np.save(tmp_path / "t.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(ValueError, match="not a readable"):
        load_trace(tmp_path / "t.npy", 16, 3, True)


@given(
    st.integers(1, 5).flatmap(lambda k: st.lists(st.lists(st.integers(-1, 999), min_size=k, max_size=k), min_size=1)),
    st.sampled_from([",", ";", "\t", " ", ", ", " | "]),
    st.booleans(),
    st.sampled_from(["\n", "\n\n", " \n"]),
)
def test_any_table_reads_back(rows, separator, has_header, line_end):
    header = [[f"expert{k}" for k in range(len(rows[0]))]] * has_header
    text = line_end.join(separator.join(map(str, row)) for row in header + rows)
    assert parse_table(text, len(rows[0]), "t")[0] == rows


@given(st.text('0123-,;\t ."e#\n[x', max_size=40))
def test_any_text_is_refused_or_gives_whole_rows(text):
    try:
        assert all(len(row) == 2 for row in parse_table(text, 2, "t")[0])
    except ValueError as error:
        assert str(error).startswith("t:")


def test_a_trace_is_replayed_from_beside_its_shapes_file(write, tmp_path):
    write("3,0,12\n7,-1,1\n15,14,2\n", "my data/t.csv")
    shapes = write(
        f"suites: {{dispatch-combine: {{mine: [{{{case(16, 3).replace(';', ',')}, trace: t.csv}}]}}}}", "my data/s.yaml"
    )
    entry = write(f"""
        import reference

        class AllToAll(reference.AllToAll):
            def dispatch(self, x, scales, indices, weights):
                assert all(row in {IDS} for row in indices.tolist())
                return super().dispatch(x, scales, indices, weights)
    """)
    assert_passed(run(entry, suite="mine", problem="dispatch-combine", shapes=tmp_path / shapes))


def test_a_missing_trace_is_bad_input():
    done = invoke("test", "reference", "--case", case(trace="absent.csv"))
    assert done.returncode == 2 and "absent.csv: cannot read it" in done.stderr
