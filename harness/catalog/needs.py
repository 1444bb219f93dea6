"""Tells from a submission's text whether it needs a GPU, and which slow modules it imports."""

import ast
import re
from collections.abc import Iterator

from harness.catalog.submissions import Submission

_GPU_SUFFIXES = (".hip", ".cu")
_CUDA_DEVICE = re.compile(r"cuda(:(\d*|\{\w*\}|%[ds]))?$")
_KERNEL_SOURCE = re.compile(r"(?s:.*)\b__global__\b")
_GPU_ATTRIBUTES = ("cuda", "is_cuda")
_SLOW_MODULES = {"triton": "triton.language", "cpp_extension": "torch.utils.cpp_extension"}


def needs_gpu(submission: Submission) -> bool:
    """A file that branches on whether there is a GPU, and goes on without one, does not need it."""
    nodes = list(_nodes(submission))
    if any(name.endswith(_GPU_SUFFIXES) for name in submission.files) or "triton" in _imported_names(nodes):
        return True
    if any(_is_text(node, _KERNEL_SOURCE) for node in nodes):
        return True
    return any(map(_names_gpu, nodes)) and not any(map(_adapts_to_device, nodes))


def slow_imports(submission: Submission) -> list[str]:
    names = _imported_names(list(_nodes(submission)))
    return [module for name, module in _SLOW_MODULES.items() if name in names]


def _nodes(submission: Submission) -> Iterator[ast.AST]:
    for name, text in submission.files.items():
        try:
            yield from ast.walk(ast.parse(text)) if name.endswith(".py") else ()
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue  # The ranks will report it.


def _imported_names(nodes: list[ast.AST]) -> set[str]:
    modules = [node.name for node in nodes if isinstance(node, ast.alias)]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return {part for module in modules for part in module.split(".")}


def _is_text(node: ast.AST, pattern: re.Pattern[str]) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str) and pattern.match(node.value) is not None


def _names_gpu(node: ast.AST) -> bool:
    return _is_text(node, _CUDA_DEVICE) or (isinstance(node, ast.Attribute) and node.attr in _GPU_ATTRIBUTES)


def _adapts_to_device(node: ast.AST) -> bool:
    if not isinstance(node, ast.If | ast.IfExp | ast.Assign):
        return False
    if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise):
        return False
    question = ast.unparse(node.value if isinstance(node, ast.Assign) else node.test)
    return re.search(r"cuda\.is_available\(|\.is_cuda\b|\.type [=!]= '(cuda|cpu)'", question) is not None
