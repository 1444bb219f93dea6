import os
import textwrap

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_build_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # Parallel workers share it, as ranks do.
        base = tmp_path_factory.getbasetemp()
        base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        patch.setenv("MOE_ARENA_CACHE", str(base / "builds"))
        patch.setenv("TRITON_CACHE_DIR", str(base / "triton"))
        yield


@pytest.fixture
def write(tmp_path):
    """Saves dedented text under a name, and returns the path as a string."""

    def write(text, name="entry.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return str(path)

    return write
