"""Hands a file to a leaderboard and follows it. On the standard library, so that it works with the core install."""

import http.client
import json
import os
import re
import secrets
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.catalog import paths
from harness.catalog.yamlfile import load_yaml
from harness.errors import InputError

TOKEN_HEADER = "X-Popcorn-Cli-Id"
PATIENCE_SECONDS = 600
_POLL_SECONDS = 0.5
_TIMEOUT_SECONDS = 90


class ServerUnavailable(OSError):
    """No answer, or a 5xx."""


@dataclass(frozen=True)
class Update:
    state: str
    message: str
    progress: float = 0
    done: bool = False


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would drop the upload, and could carry the token to another host."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Client:
    def __init__(self, url: str, token: str) -> None:
        self.url, self._token = url.strip().rstrip("/"), token.strip()
        self._opener = urllib.request.build_opener(_NoRedirects)
        if not re.fullmatch(
            r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[!-~]*)?", self.url, re.ASCII | re.IGNORECASE
        ):
            raise InputError(f"the leaderboard's address must look like http://HOST:PORT, not {url[:80]!r}")
        if not re.fullmatch(r"[!-~]+", self._token):
            raise InputError("the token has spaces or characters that no token has; copy it again")

    def gpus(self, board: str) -> list[str]:
        return [str(gpu) for gpu in self._ask(list, "GET", "gpus", board)]

    def submit(self, board: str, gpu: str, mode: str, file_name: str, source: str) -> int:
        """Not repeated on a failure, since the first upload may have been stored."""
        boundary, name = secrets.token_hex(16), re.sub(r'["\\\r\n]', "_", file_name)
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n'
        body = f"{head}{source}\r\n--{boundary}--\r\n".encode(errors="replace")
        form = body, f"multipart/form-data; boundary={boundary}"
        return int(self._ask(dict, "POST", "submission", board, gpu, mode, form=form)["details"]["id"])

    def follow(self, submission_id: int) -> Iterator[Update]:
        """Until it is done. It outlasts a restart of the server."""
        heard = time.monotonic()
        while True:
            try:
                status = self._ask(dict, "GET", "user", "submissions", submission_id, "status")
            except ServerUnavailable:
                if time.monotonic() - heard > PATIENCE_SECONDS:
                    raise
                yield Update("waiting", "the server does not answer; the submission is stored")
            else:
                heard = time.monotonic()
                yield Update(status["state"], status["message"], status["progress"], status["done"])
                if status["done"]:
                    return
            time.sleep(_POLL_SECONDS)

    def details(self, submission_id: int) -> dict[str, Any]:
        return dict(self._ask(dict, "GET", "user", "submissions", submission_id))

    def trace(self, submission_id: int) -> bytes:
        return self._request("GET", ("user", "submissions", submission_id, "trace"), None)

    def _ask(self, kind: type, method: str, *path: object, form: tuple[bytes, str] | None = None) -> Any:
        if not isinstance(answer := _parse(self._request(method, path, form)), kind):
            raise InputError(f"{self.url} does not answer like a leaderboard")
        return answer

    def _request(self, method: str, path: tuple[object, ...], form: tuple[bytes, str] | None) -> bytes:
        address = "/".join([self.url, *(urllib.parse.quote(str(part), "", errors="replace") for part in path)])
        headers = {TOKEN_HEADER: self._token, "User-Agent": "moe-arena"} | ({"Content-Type": form[1]} if form else {})
        request = urllib.request.Request(address, form[0] if form else None, headers, method=method)
        try:
            try:
                with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                    return bytes(response.read())
            except urllib.error.HTTPError as error:
                with error:
                    status, answer, moved_to = error.code, _parse(error.read()), error.headers["Location"]
        except (OSError, OverflowError, http.client.HTTPException) as error:
            raise ServerUnavailable(f"{self.url} does not answer: {getattr(error, 'reason', error)}") from None
        detail = answer.get("detail") if isinstance(answer, dict) else moved_to and f"it has moved to {moved_to}"
        raise (InputError if status < 500 else ServerUnavailable)(f"{self.url} says {status}: {detail or 'no reason'}")


def saved_token() -> str:
    """From where popcorn-cli keeps its own."""
    path = Path(os.path.expanduser("~/.popcorn.yaml"))  # noqa: PTH111 - unlike Path's, it never raises
    settings = load_yaml(path).mapping() if paths.exists(path) else {}
    if "cli_id" not in settings or not settings["cli_id"].text():
        raise InputError(f"no token: put `cli_id: YOUR_TOKEN` into {path}, or set MOE_ARENA_TOKEN")
    return settings["cli_id"].text()


def _parse(body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None
