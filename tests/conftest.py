import functools
import gc
import os
import shutil
import textwrap

import launchers
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting tests imports torch and much more, whose objects the garbage collector would walk again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def own_build_cache(pytestconfig, tmp_path_factory):
    """Builds are kept by their content, so workers and later runs share them. `pytest --cache-clear` drops them."""
    if hasattr(pytestconfig, "cache") and os.access(pytestconfig.rootpath, os.W_OK):
        base = pytestconfig.cache.mkdir("moe-arena")
    else:
        base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOE_ARENA_CACHE", str(base / "builds"))
        patch.setenv("TRITON_CACHE_DIR", str(base / "triton"))
        yield


@pytest.fixture(scope="session", autouse=True)
def compile_our_modules_once():
    """Many container images set this, and each process that a test starts would then compile them anew."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def close_warm_processes():
    yield
    launchers.close()


@pytest.fixture
def few_samples(monkeypatch):
    """Runs in this process take the fewest samples that the judge allows."""
    from harness.judge.run import SAMPLING_SECONDS

    for mode in SAMPLING_SECONDS:
        monkeypatch.setitem(SAMPLING_SECONDS, mode, 0)


@pytest.fixture
def write(tmp_path):
    """Saves dedented text under a name, and returns the path as a string."""

    def write(text, name="entry.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return str(path)

    return write


@pytest.fixture
def browser():
    """Chromium, which can reach nothing but this machine."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser):
    """Opens a file at a phone's width. Returns the page and the requests that it made."""

    def open_page(path):
        page, requests = browser.new_page(viewport={"width": 390, "height": 800}), []
        page.on("request", requests.append)
        page.goto(path.as_uri())
        return page, requests

    return open_page


@pytest.fixture(scope="session")
def gpu_host(tmp_path_factory, own_build_cache):
    """Makes a stand-in for a GPU host, once for each kind. See gpu_stand_ins."""
    from gpu_stand_ins import GpuHost

    @functools.cache
    def gpu_host(kind, gpus=2, product=None):
        return GpuHost(tmp_path_factory.mktemp(kind), kind, gpus, product)

    return gpu_host
