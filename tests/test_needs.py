"""Whether a file runs on the plain CPU, where it gets a score, or on the emulated GPU."""

import pytest

from harness.catalog.needs import needs_gpu
from harness.catalog.submissions import find_submission

OPTIONAL_TRITON = "try:\n    import triton\nexcept ImportError:\n    triton = None\n"
NEED_A_GPU = [
    "if not x.is_cuda: x = x.cuda()",
    "x = x if x.is_cuda else x.to(f'cuda:{rank}')",
    "if x.device.type != 'cuda': x = x.to(device='cuda')",
    "if big:\n    if x.device.type == 'cpu': x = x.cuda()",
    "if not x.is_cuda: x = x.cuda()\nif torch.cuda.is_available(): torch.cuda.synchronize()",
    "try:\n    import triton\nexcept ImportError:\n    raise SystemExit('no Triton')",
    "try:\n    import triton\nfinally:\n    pass",
    OPTIONAL_TRITON + "if triton: add[grid](x)",
    "'__global__ void k() {}'\nload_inline('a', '', __doc__)",
]
RUN_ON_THE_CPU = [
    "'On a GPU this would be one __global__ function.'",
    "def f():\n    'As in kernel.cu, which is __global__.'",
    OPTIONAL_TRITON,
    OPTIONAL_TRITON + "if triton and x.is_cuda: add[grid](x)",
    "if torch.cuda.is_available() and not x.is_cuda: x = x.cuda()",
    "if torch.cuda.is_available():\n    if not x.is_cuda: x = x.cuda()",
    "HAS_GPU = torch.cuda.is_available()\nif HAS_GPU:\n    if not x.is_cuda: x = x.cuda()",
    "def f(x):\n    if not torch.cuda.is_available(): return x\n    if not x.is_cuda: x = x.cuda()",
    "if not x.is_cuda: y = slow(x)\nelse: y = fast(x.cuda())",
]


@pytest.mark.parametrize("source", NEED_A_GPU + RUN_ON_THE_CPU)
def test_what_a_file_does_without_a_gpu_decides(write, source):
    assert needs_gpu(find_submission(write(source))) == (source in NEED_A_GPU)


def test_an_expression_too_deep_to_follow_goes_where_any_file_runs(write):
    assert needs_gpu(find_submission(write("x = " + " + ".join(["y"] * 1500))))
