import contextlib

import pytest
from arena import Arena
from fastapi.testclient import TestClient
from postgres import Postgres

from harness.leaderboard.app import make_app
from harness.leaderboard.settings import Quota


@pytest.fixture(autouse=True)
def no_settings_of_the_developer(monkeypatch):
    for name in ("MOE_ARENA_DATA", "MOE_ARENA_DATABASE", "MOE_ARENA_TOKEN", "POPCORN_API_URL", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="session")
def postgres():
    cluster = Postgres()
    cluster.start()
    yield cluster
    cluster.remove()


@pytest.fixture(params=["sqlite", "postgresql"])
def arena(request, tmp_path):
    """With a board for relay, on each kind of database."""
    address = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with contextlib.closing(Arena(tmp_path, address)) as opened:
        yield opened


@pytest.fixture
def sqlite_arena(tmp_path):
    with contextlib.closing(Arena(tmp_path)) as opened:
        yield opened


@pytest.fixture
def api(arena):
    with TestClient(make_app(arena.database, Quota(waiting=3, hourly=5))) as client:
        yield client
