import torch
from utils import complaint


def generate_input(shape, seed, scale=1.0):
    generator = torch.Generator(device="cuda").manual_seed(seed)
    matrix = (scale * torch.randn(shape[1], shape[0], device="cuda", generator=generator)).t()
    on_host = torch.tensor(shape)
    return {"matrix": matrix, "first_row": matrix[0], "shape": on_host}, torch.empty(shape[0], device="cuda")


def ref_kernel(data):
    given, sums = data
    sums[...] = given["matrix"].sum(1)
    return sums, given["matrix"].amax(1)


def check_implementation(data, output):
    """In the older style: only a complaint."""
    if not isinstance(output, tuple):
        return "expected a tuple"
    return "".join(map(complaint, output, ref_kernel(data)))
