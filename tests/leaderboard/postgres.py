"""A PostgreSQL cluster of the tests' own, reached through a socket in its folder."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
from support import eventually

from harness.ranks import processes


class Postgres:
    def __init__(self):
        programs = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), *filter(None, [shutil.which("initdb")])]
        if not programs:
            pytest.skip("PostgreSQL is not installed")
        self.programs = Path(programs[-1]).resolve().parent
        # It refuses to run as root, and no other user may enter pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="arena-pg-", dir="/tmp"))
        self.options = {"cwd": self.folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:
            self.options["user"] = "nobody"
            shutil.chown(self.folder, "nobody")
        initdb = [
            self.programs / "initdb",
            "-D",
            "data",
            "-U",
            "arena",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run(initdb, check=True, **self.options)
        self.process = None

    def start(self):
        def is_up():
            # After a kill it exits at once, for as long as the old processes linger.
            if self.process is None or self.process.poll() is not None:
                settings = ["-c", "listen_addresses=", "-c", "fsync=off", "-k", self.folder]
                self.process = subprocess.Popen([self.programs / "postgres", "-D", "data", *settings], **self.options)
            try:
                psycopg.connect(self.address()).close()
            except psycopg.OperationalError:
                return False
            return True

        eventually(is_up)

    def address(self, user="arena"):
        return f"postgresql://{user}@/postgres?host={self.folder}"

    def new_database(self):
        """A user with an empty schema of their own, which takes far fewer files than a database."""
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.address()) as connection:
            connection.execute(f"CREATE USER {name}; CREATE SCHEMA AUTHORIZATION {name}")
        return self.address(name)

    def kill(self):
        processes.kill([self.process.pid, *(below.pid for below in processes.descendants(self.process.pid))])
        self.process.wait()

    def remove(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)
