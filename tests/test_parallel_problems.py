"""The problems around the all-to-all on real ranks, with every kernel that solves them."""

import re

import pytest
from support import altered, assert_passed, invoke, run

from harness.catalog.submissions import find_submission, shipped_submissions
from harness.errors import InputError

PROBLEMS = ["allreduce", "sp-rmsnorm", "gemm-rs", "ag-gemm", "tp-sp-block", "moe-layer"]
SOLVED = [
    (name, problem)
    for name in shipped_submissions()
    for problem in PROBLEMS
    if problem in find_submission(name).entries
]
ON_GPU = [pair for pair in SOLVED if pair[0].endswith("_p2p")]
# Three ranks start sooner than eight, and divide nothing.
AWKWARD = {
    "allreduce": [
        "num_tokens: 5; hidden_dim: 4099; burst: 3",
        "num_tokens: 3; hidden_dim: 7; dtype: fp32; launch: graph",
    ],
    "sp-rmsnorm": ["num_tokens: 2; hidden_dim: 77; quant: fp8_e4m3fnuz", "num_tokens: 31; hidden_dim: 4104; burst: 3"],
    "gemm-rs": ["m: 201; n: 1401; k: 75; has_bias: yes"],
    "ag-gemm": ["m: 201; n: 75; k: 2801; has_bias: yes"],
    "tp-sp-block": ["like: Granite-3-8B; hidden_dim: 96; mlp_dim: 70; num_heads: 6; num_kv_heads: 3; seq_len: 4"],
    "moe-layer": ["like: DeepSeek-V3; num_experts: 48; hidden_dim: 77; expert_dim: 33; num_tokens: 4; burst: 2"],
}


def awkward(submission, problem, **options):
    return run(submission, *AWKWARD[problem], problem=problem, world_size=3, **options)


@pytest.mark.parametrize(("name", "problem"), [pair for pair in SOLVED if pair[0] != "torch_allreduce"])
@pytest.mark.slow
def test_awkward_shapes(name, problem):
    report = awkward(name, problem)
    assert_passed(report)
    assert report.emulated == ((name, problem) in ON_GPU)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "problem"), SOLVED)
def test_the_edge_suite(name, problem):
    drawn = 0 if (name, problem) in ON_GPU else 4
    assert_passed(run(name, suite="edge", problem=problem, fuzz=drawn, timeout=600))


@pytest.mark.slow
@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_reference_and_the_template(tmp_path, problem):
    assert_passed(awkward("reference", problem))
    assert invoke("new", problem, cwd=tmp_path).returncode == 0
    report = run(tmp_path / "submission.py", suite="smoke")
    assert_passed(report)
    assert report.problem == problem


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hip_p2p", "triton_p2p"])
@pytest.mark.parametrize("limit", [0, 1 << 20], ids=["two-shot", "one-shot"])
def test_each_algorithm_replays_in_a_graph(monkeypatch, name, limit):
    monkeypatch.setenv("ONE_SHOT_BYTES", str(limit))
    assert_passed(
        run(name, "num_tokens: 35; hidden_dim: 4099; launch: graph; burst: 2; world_size: 4", problem="allreduce")
    )


@pytest.mark.slow
def test_an_epoch_on_the_host_passes_eager_calls_and_fails_replay(tmp_path):
    folder = altered(tmp_path, "hip_p2p", "allreduce.hip", "arena::next_epoch(peers, signal_of(kEpoch))", "given_epoch")
    source = (
        (folder / "allreduce.hip")
        .read_text()
        .replace("const void* x, int bytes) {", "const void* x, int bytes, int given_epoch) {")
    )
    source = source.replace("  kernel<<<", "  static int calls;\n  kernel<<<").replace(
        "x, bytes);\n  return", "x, bytes, ++calls);\n  return"
    )
    (folder / "allreduce.hip").write_text(source)
    eager = "num_tokens: 1; hidden_dim: 512; world_size: 3; burst: 4"
    report = run(folder, eager, f"{eager}; launch: graph", problem="allreduce")
    assert [case.verdict for case in report.cases] == ["pass", "wrong"]


@pytest.mark.slow
@pytest.mark.parametrize("instruction_set", ["avx512", "portable"])
@pytest.mark.parametrize("problem", ["allreduce", "sp-rmsnorm"])
def test_the_other_instruction_sets(monkeypatch, problem, instruction_set):
    monkeypatch.setenv("CPU_SIMD_ISA", instruction_set)
    report = awkward("cpu_simd", problem)
    if report.verdict == "unsupported" and instruction_set != "portable":
        pytest.skip(report.message)
    assert_passed(report)


@pytest.mark.slow
def test_allreduce_of_64_mib():
    assert_passed(run("cpu_simd", "model: Llama-3-70B; num_tokens: 4096; world_size: 4", problem="allreduce"))


BREAKAGES = {
    "cpu one stage": ("cpu_simd", "allreduce", "stages.h", "turn % 2 *", "0 *"),
    "hip no wait": ("hip_p2p", "sp-rmsnorm", "sp_rmsnorm.hip", "meet(peers, kTermsSent, epoch);", ""),
    "triton no bias": ("triton_p2p", "gemm-rs", "tiles.py", "if bias is not None", "if False"),
    "triton no wait": ("triton_p2p", "ag-gemm", "ag_gemm.py", "band != arrived", "False"),
    "no reduction": ("torch_allreduce", "tp-sp-block", "tp_sp_block.py", "dist.all_reduce(total)", "pass"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "problem", "file", "old", "new"), BREAKAGES.values(), ids=BREAKAGES)
def test_a_broken_kernel_is_caught(tmp_path, name, problem, file, old, new):
    assert run(altered(tmp_path, name, file, old, new), suite="edge", problem=problem).verdict == "wrong"


@pytest.mark.slow
def test_each_entry_of_a_comparison_gets_its_own_joint_check_and_the_limit_counts_arithmetic(write, few_samples):
    zeros = write("from reference import ref_kernel\ndef custom_kernel(data): return ref_kernel(data) * 0")
    done = invoke(
        "compare",
        zeros,
        "reference",
        "--problem",
        "amd-ag-gemm",
        "--device",
        "cpu",
        "--case",
        "m: 512; n: 512; k: 2048; world_size: 2",
    )
    assert done.returncode == 1 and re.search(r"WRONG rank 0, .*row \d+, column \d+ .*got -?0\n", done.stdout)
    # A GFLOP takes milliseconds on two cores, while the copies take a fraction of one.
    assert re.search(r"m=512 n=512 k=2048 W=2 .* [\d.]+ ms +[\d.]+×\n", done.stdout) and "PASS" in done.stdout


@pytest.mark.parametrize("transport", ["cpu_simd", pytest.param("hip_p2p", marks=pytest.mark.slow)])
def test_a_layer_runs_on_another_kernels_dispatch_and_combine(transport):
    report = awkward(f"torch_collectives+{transport}", "moe-layer")
    assert_passed(report)
    assert report.emulated == (transport == "hip_p2p")


@pytest.mark.slow
@pytest.mark.parametrize("host", ["reference", "torch_collectives"])
def test_the_transport_is_really_used(write, host):
    doubling = write("""
        import reference

        class AllToAll(reference.AllToAll):
            def combine(self, dispatched):
                return 2 * super().combine(dispatched)
    """)
    assert awkward(f"{host}+{doubling}", "moe-layer").verdict == "wrong"


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["gemm-rs", "ag-gemm"])
def test_gpu_modes_names_serve_an_authors_own_experiments(write, problem):
    entry = write("""
        import torch.distributed as dist
        from reference import check_implementation, generate_input, ref_kernel
        from task import input_t, output_t
        from utils import make_match_reference

        def custom_kernel(data: input_t) -> output_t:
            own = generate_input(rank=dist.get_rank(), world_size=3, m=12, n=6, k=9, has_bias=True, seed=2**70)
            assert [each.shape for each in own] == [each.shape for each in data]
            assert check_implementation(own, ref_kernel(own)) == (True, "")
            assert not check_implementation(own, ref_kernel(own) * 0)[0]
            return ref_kernel(data)
    """)
    assert_passed(run(entry, "m: 12; n: 6; k: 9; has_bias: True; world_size: 3", problem=f"amd-{problem}"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "name", "body", "verdict", "words"),
    [
        ("allreduce", "AllReduce", "out = super().forward(x); x.zero_(); return out", "invalid", "changed its input"),
        ("sp-rmsnorm", "ReduceNorm", "return super().forward(x, *rest)[0]", "wrong", "Tensor, not a task.Normed"),
        ("moe-layer", "MoELayer", "return None", "wrong", "NoneType, not a task.Routed"),
    ],
)
def test_a_broken_contract(write, problem, name, body, verdict, words):
    entry = write(f"import reference\nclass {name}(reference.{name}):\n    def forward(self, x, *rest): {body}")
    report = run(entry, AWKWARD[problem][-1], problem=problem, world_size=3)
    assert report.verdict == verdict and words in report.message


@pytest.mark.slow
def test_a_kernel_is_packed_for_one_problem(tmp_path):
    assert invoke("pack", "cpu_simd", "--problem", "sp-rmsnorm", cwd=tmp_path).returncode == 0
    assert_passed(run(tmp_path / "cpu_simd.py", suite="smoke"))


@pytest.mark.parametrize(
    ("problem", "line", "complaint"),
    [
        ("allreduce", "num_tokens: 99999; hidden_dim: 8192", "larger than the limit of 1,073,741,824"),
        ("sp-rmsnorm", "num_tokens: 1; hidden_dim: 8; norm_eps: 0", "norm_eps must be at least"),
        ("gemm-rs", "m: 8; n: 8; k: 12", "k (12) must be divisible by world_size (8)"),
        ("ag-gemm", "m: 8; n: 12; k: 8", "n (12) must be divisible by world_size (8)"),
        ("tp-sp-block", "model: Llama-3-8B; seq_len: 1; world_size: 6", "num_heads (32) must be divisible"),
        ("tp-sp-block", "like: Llama-3-8B; hidden_dim: 96; seq_len: 1", "rotary embeddings need an even number"),
        ("moe-layer", "model: DeepSeek-V3; num_tokens: 1; groups_per_token: 9", "cannot choose 9 of 8 groups"),
        ("moe-layer", "model: DeepSeek-V3; num_tokens: 1; expert_dim: 65536", "GiB of memory, but only"),
    ],
    ids=lambda value: value[:16],
)
def test_an_impossible_case_is_refused(problem, line, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        run("reference", line, problem=problem)
