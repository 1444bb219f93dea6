"""What holds for every request and every answer."""

from http import HTTPStatus

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from harness.leaderboard.settings import MAX_UPLOAD_BYTES
from harness.leaderboard.uploads import too_large

# Room for the form's own lines around the file.
MAX_BODY_BYTES = MAX_UPLOAD_BYTES + (16 << 10)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


class Guards:
    """Stops reading a body at the limit, whatever length it claims, and tells browsers to run only our own script."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        claimed = dict(scope.get("headers", ())).get(b"content-length", b"")
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            if not claimed.isdigit() or int(claimed[:20]) <= MAX_BODY_BYTES:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= MAX_BODY_BYTES:
                    return message
            # FastAPI turns every other exception from here into a 400 that names no cause.
            raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, str(too_large()))

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._app(scope, receive_within_limit, send_with_headers)
