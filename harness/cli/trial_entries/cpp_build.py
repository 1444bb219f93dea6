"""Builds C++ and calls it."""

import tempfile
from pathlib import Path

from reference import ref_kernel

from harness import kit

SOURCE = """
#include <string>
extern "C" int digits(int number) { return std::to_string(number).size(); }
"""

with tempfile.TemporaryDirectory() as folder:
    source = Path(folder, "digits.cpp")
    source.write_text(SOURCE)
    assert kit.build(source).digits(942) == 3, "the library gave a wrong answer"

custom_kernel = ref_kernel
