"""Tells from a submission's text whether it needs a GPU, and which slow modules it imports."""

import ast
import re
from collections.abc import Iterator

from harness.catalog.pack import FILES_TABLE, KIT_TABLE
from harness.catalog.problems import Problem
from harness.catalog.submissions import Submission
from harness.catalog.textfile import read_text

_GPU_FILE = re.compile(r"[\w./-]+\.(hip|cu)$")
_CUDA_DEVICE = re.compile(r"cuda(:(\d*|\{\w*\}|%[ds]))?$")
_KERNEL_SOURCE = re.compile(r"(?s:.*)\b__global__\b")
_GPU_ATTRIBUTES = ("cuda", "is_cuda")
_SLOW_MODULES = {"triton": "triton.language", "cpp_extension": "torch.utils.cpp_extension"}


def needs_gpu(submission: Submission, problem: Problem | None = None) -> bool:
    """A file that branches on whether there is a GPU, and goes on without one, does not need it."""
    if problem and not problem.has_judge and "reference" in _imported_names(list(_nodes(submission.files))):
        return reference_needs_gpu(problem) or _need_gpu(submission.files)
    return _need_gpu(submission.files)


def reference_needs_gpu(problem: Problem) -> bool:
    return _need_gpu({"reference.py": read_text(problem.files["reference.py"])})


def slow_imports(files: dict[str, str]) -> list[str]:
    names = _imported_names(list(_nodes(files)))
    return [module for name, module in _SLOW_MODULES.items() if name in names]


def _need_gpu(files: dict[str, str]) -> bool:
    nodes = list(_nodes(files))
    if any(map(_GPU_FILE.match, files)) or "triton" in _imported_names(nodes) or any(map(_has_kernels, nodes)):
        return True
    return any(map(_names_gpu, nodes)) and not any(map(_adapts_to_device, nodes))


def _nodes(files: dict[str, str]) -> Iterator[ast.AST]:
    """Also of the files that `pack` has put inside them, but not of the kit."""
    for name, text in files.items():
        try:
            for statement in ast.parse(text).body if name.endswith(".py") else ():
                match statement:
                    case ast.Assign([ast.Name(table)], value) if table in (FILES_TABLE, KIT_TABLE):
                        packed = dict(ast.literal_eval(value)) if table == FILES_TABLE else {}
                        yield from (ast.Constant(name) for name in packed)
                        yield from _nodes({str(name): str(text) for name, text in packed.items()})
                    case _:
                        yield from ast.walk(statement)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            continue  # The ranks will report it.


def _has_kernels(node: ast.AST) -> bool:
    """Some entries carry their sources compressed, and show only what they do with them."""
    if isinstance(node, ast.keyword) and node.arg == "cuda_sources":
        return ast.unparse(node.value) not in ("None", "[]", "''")
    return _is_text(node, _KERNEL_SOURCE) or _is_text(node, _GPU_FILE)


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
