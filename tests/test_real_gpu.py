"""What only a real GPU can show. `make gpu-check` runs these."""

import pytest
import torch
from support import ROOT, altered, assert_passed, case, kernel, run

from harness.catalog.submissions import find_submission
from harness.report import Mode

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.mark.parametrize("name", ["reference", "torch_collectives", "hip_p2p", "triton_p2p"])
def test_the_tests_suite(name):
    report = run(name, suite="tests", device="auto")
    assert_passed(report)
    assert not report.emulated and report.hardware.gpu and report.hardware.architecture
    assert report.hardware.shared_gpu == (torch.cuda.device_count() < 8)


@pytest.mark.parametrize("name", ["hip_p2p", "triton_p2p"])
def test_awkward_shapes_and_bursts(name):
    assert_passed(run(name, case(8, 1, 1, 1), case(24, 7, 7177, 700, burst=16), device="auto"))


@pytest.mark.parametrize("name", ["reference", "torch_collectives", "hip_p2p", "triton_p2p"])
@pytest.mark.parametrize("problem", ["all2all", "dispatch-combine"])
def test_the_edge_suite(name, problem):
    assert_passed(run(name, suite="edge", problem=problem, device="auto"))


@pytest.mark.parametrize("name", ["torch_collectives", "torch_allreduce", "hip_p2p", "triton_p2p"])
def test_the_problems_around_the_all_to_all(name):
    for problem in sorted(find_submission(name).entries.keys() - {"all2all", "dispatch-combine"}):
        for suite in ("small-tests", "edge"):
            assert_passed(run(name, suite=suite, problem=problem, device="auto"))


@pytest.mark.parametrize("name", ["hip_p2p", "triton_p2p"])
@pytest.mark.parametrize("limit", [0, 1 << 20], ids=["two-shot", "one-shot"])
def test_allreduce_in_a_graph(monkeypatch, name, limit):
    monkeypatch.setenv("ONE_SHOT_BYTES", str(limit))
    assert_passed(run(name, suite="graph", problem="allreduce", device="auto"))


def test_the_sandbox_passes_the_gpu_through():
    assert_passed(run("hip_p2p", suite="smoke", device="auto", sandbox=True))


@pytest.mark.parametrize("language", ["torch", "hip", "triton"])
def test_templates(language):
    assert_passed(run(ROOT / f"problems/all2all/templates/{language}_template.py", suite="smoke", device="auto"))


REPLAYED = """
@kit.per_case
def captured(data):
    cfg, own, *place = data
    size = cfg.max_num_tokens
    fixed = type(own).holding(*(tensor.new_zeros(size, tensor.shape[1]) for tensor in (own.x, own.indices, own.weights)))
    eager((cfg, fixed, *place))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = eager((cfg, fixed, *place))
    return graph, fixed, out


def custom_kernel(data):
    graph, fixed, out = captured(data)
    for name in ("x", "indices", "weights"):
        getattr(fixed, name)[: data[1].num_tokens] = getattr(data[1], name)
    graph.replay()
    return out[: data[1].num_tokens]


def eager("""


@pytest.mark.parametrize("name", ["hip_p2p", "triton_p2p"])
def test_graph_replay(tmp_path, name):
    folder = altered(tmp_path, name, "submission.py", "def custom_kernel(", REPLAYED)
    assert_passed(run(folder, case(64, 6, 2048, 32, burst=8), device="auto"))


def test_work_on_a_side_stream_is_timed(write):
    side = "with torch.cuda.stream(torch.cuda.Stream()): torch.cuda._sleep(200_000_000)"
    report = run(write(kernel(after=side)), case(world_size=1), mode=Mode.BENCHMARK, device="auto")
    assert report.score_ns > 50e6


@pytest.mark.skipif(not torch.version.hip or torch.cuda.device_count() < 2, reason="needs two AMD GPUs")
@pytest.mark.parametrize("path", sorted((ROOT / "tests/habits").glob("*.py")), ids=lambda path: path.stem)
def test_the_habits_of_gpu_modes_entries(path):
    assert_passed(run(path, case(world_size=2), device="auto"))


def test_a_profile_shows_the_devices_kernels():
    report = run("hip_p2p", case(), mode=Mode.PROFILE, device="auto")
    assert any(event.get("cat", "").startswith("device") for event in report.trace["traceEvents"])
