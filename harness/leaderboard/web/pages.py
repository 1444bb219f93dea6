"""The pages. A browser keeps its token in a cookie, which the API's routes never read."""

import time
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Cookie, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, RedirectResponse
from sqlalchemy.orm import Session

from harness.errors import unknown
from harness.leaderboard.api.routes import Store, Uploads
from harness.leaderboard.errors import Refused
from harness.leaderboard.settings import MAX_ID
from harness.leaderboard.status import status_of
from harness.leaderboard.store import boards, finals, machines, queue, rankings, series, submissions, users
from harness.leaderboard.store.results import report_of
from harness.leaderboard.store.schema import User
from harness.leaderboard.uploads import parse_mode, read_form
from harness.leaderboard.web import chart
from harness.leaderboard.web.rendering import limit_of, page

PAGE_ROWS = 50
_COOKIE = "arena_token"
_COOKIE_SECONDS = 90 * 24 * 3600

Token = Annotated[str | None, Cookie(alias=_COOKIE)]
PageNumber = Annotated[int, Query(alias="page", ge=1, le=MAX_ID // (2 * PAGE_ROWS))]


async def _from_our_own_page(request: Request) -> None:
    """SameSite alone would let a form on a neighbouring subdomain or port act for the user."""
    if request.method == "POST" and request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise Refused(HTTPStatus.FORBIDDEN, "this form was sent from another site")


router = APIRouter(dependencies=[Depends(_from_our_own_page)])


@router.get("/")
def index(database: Store, token: Token = None) -> Response:
    with database.read() as session:
        competitions: dict[str | None, list[object]] = {}
        for board in sorted(boards.every(session), key=lambda board: board.competition is None):
            card = board, rankings.size(session, board), rankings.ranking(session, board, 3)
            competitions.setdefault(board.competition, []).append(card)
        return page("index.html", user=_user(session, token), competitions=competitions, now=time.time())


@router.get("/boards/{name}/{gpu}")
def ranking(database: Store, name: str, gpu: str, number: PageNumber = 1, token: Token = None) -> Response:
    with database.read() as session:
        board, user, now = boards.find(session, name, gpu), _user(session, token), time.time()
        rows = rankings.ranking(session, board, PAGE_ROWS, PAGE_ROWS * (number - 1))
        leaders = rows if number == 1 else rankings.ranking(session, board, 1)
        shapes = leaders[0].cases if leaders else []
        reference, records = rankings.reference(session, board), rankings.records(session, board)
        limit_ns = limit_of(shapes, board, leaders[0].raw_ns) if leaders else None
        limit_score_ns = _on_scale_of(leaders[0], limit_ns) if leaders else None
        marks = {"reference": reference.score_ns if reference else None, "limit": limit_score_ns}
        size = rankings.size(session, board)
        return page(
            "ranking.html",
            user=user,
            board=board,
            now=now,
            rows=rows,
            own=rankings.row_of(session, board, user.id) if user else None,
            shapes=shapes,
            limit_ns=limit_ns,
            limit_score_ns=limit_score_ns,
            reference=reference,
            size=size,
            number=number,
            has_more=size > PAGE_ROWS * number,
            has_outdated=not size and series.has_outdated(session, board),
            waiting=queue.length(session, board),
            has_final=bool(leaders and leaders[0].is_final),
            has_failed_final=board.is_over(now) and finals.fault(session, board) is not None,
            is_in_final=board.is_over(now) and finals.is_running(session, board),
            chart=chart.lay_out(records, marks, min(now, board.deadline or now)) if records else None,
        )


@router.get("/boards/{name}/{gpu}/problem")
def problem(database: Store, name: str, gpu: str, token: Token = None) -> Response:
    with database.read() as session:
        board = boards.find(session, name, gpu)
        judges = [
            (machine, state)
            for machine, state in machines.states(session, board.hardware)
            if board.machine_kind in (None, machine.kind)
        ]
        return page("problem.html", user=_user(session, token), board=board, now=time.time(), machines=judges)


@router.get("/boards/{name}/{gpu}/templates/{language}")
def template(database: Store, name: str, gpu: str, language: str) -> Response:
    with database.read() as session:
        templates = boards.find(session, name, gpu).templates
    if language.lower() not in templates:
        raise Refused(HTTPStatus.NOT_FOUND, unknown("template", language, templates))
    return PlainTextResponse(templates[language.lower()], headers=_saved_as("submission.py"))


@router.get("/boards/{name}/{gpu}/submit")
def upload_form(request: Request, database: Store, name: str, gpu: str, token: Token = None) -> Response:
    return _upload_page(request, database, name, gpu, token)


@router.post("/boards/{name}/{gpu}/submit")
async def upload(request: Request, intake: Uploads, name: str, gpu: str, token: Token = None) -> Response:
    async with read_form(request) as form:
        given, mode = str(form.get("token") or token or "").strip(), str(form.get("mode", ""))
        try:
            await run_in_threadpool(intake.check, given, name, gpu)
            receipt = await intake.accept(given, name, gpu, parse_mode(mode), form)
        except Refused as refusal:
            return await run_in_threadpool(_upload_page, request, intake.database, name, gpu, token, refusal, mode)
    return _signed_in(request, given, f"/entries/{receipt.submission_id}")


@router.get("/entries")
def own_entries(database: Store, number: PageNumber = 1, token: Token = None) -> Response:
    with database.read() as session:
        if not (user := _user(session, token)):
            return RedirectResponse("/sign-in", HTTPStatus.SEE_OTHER)
        entries = submissions.of_user(session, user, None, PAGE_ROWS + 1, PAGE_ROWS * (number - 1))
        has_more = len(entries) > PAGE_ROWS
        return page("entries.html", user=user, entries=entries[:PAGE_ROWS], number=number, has_more=has_more)


@router.get("/entries/{submission_id}")
def entry(database: Store, submission_id: int, token: Token = None) -> Response:
    with database.read() as session:
        user, now = _user(session, token), time.time()
        found = submissions.find(session, submission_id)
        # Of another's entry, all may see what the ranking shows: its times.
        if not (found.score_ns and found.withdrawn_at is None):
            submissions.find_readable(session, submission_id, user, now)
        may_read, status = submissions.may_read(found, user, now), status_of(session, found)
        report = report_of(found.result) if may_read and status.done and found.result else None
        return page(
            "entry.html",
            user=user,
            entry=found,
            board=found.board,
            now=now,
            status=status,
            may_read=may_read,
            report=report,
        )


@router.get("/entries/{submission_id}/live")
def live_status(database: Store, submission_id: int, token: Token = None) -> Response:
    """No content once it is over, at which the page loads itself again."""
    with database.read() as session:
        status = status_of(
            session, submissions.find_readable(session, submission_id, _user(session, token), time.time())
        )
    return Response(status_code=HTTPStatus.NO_CONTENT) if status.done else page("live.html", status=status)


@router.get("/entries/{submission_id}/trace")
def trace(database: Store, submission_id: int, token: Token = None) -> Response:
    with database.read() as session:
        found = submissions.find_readable(session, submission_id, _user(session, token), time.time())
        return Response(
            submissions.trace_of(found), media_type="application/zip", headers=_saved_as(f"trace-{found.id}.zip")
        )


@router.post("/entries/{submission_id:int}/withdraw")
def withdraw(database: Store, submission_id: int, token: Token = None) -> Response:
    with database.write() as session:
        user = users.authenticate(session, token)
        submissions.withdraw(session, submissions.find(session, submission_id), user, time.time())
    return RedirectResponse(f"/entries/{submission_id}", HTTPStatus.SEE_OTHER)


@router.get("/machines")
def machine_list(database: Store, token: Token = None) -> Response:
    with database.read() as session:
        return page("machines.html", user=_user(session, token), machines=machines.states(session))


@router.get("/sign-in")
def sign_in_form() -> Response:
    return page("sign_in.html", refusal=None)


@router.post("/sign-in")
async def sign_in(request: Request, database: Store) -> Response:
    async with read_form(request) as form:
        token, code = (str(form.get(field, "")).strip() for field in ("token", "invitation"))

    def check() -> None:
        with database.write() if code else database.read() as session:
            user = users.authenticate(session, token)
            if code:
                users.join(session, user, code)

    try:
        await run_in_threadpool(check)
    except Refused as refusal:
        return page("sign_in.html", refusal.status, refusal=refusal)
    return _signed_in(request, token, "/entries")


@router.post("/sign-out")
def sign_out() -> Response:
    response = RedirectResponse("/", HTTPStatus.SEE_OTHER)
    response.delete_cookie(_COOKIE)
    return response


def _on_scale_of(row: rankings.Row, measured_ns: float | None) -> float | None:
    """A time from the row's run, scaled as its score is. Without an anchor that changes nothing."""
    if not (measured_ns and row.score_ns and row.raw_ns):
        return None
    return measured_ns * row.score_ns / row.raw_ns


def _user(session: Session, token: str | None) -> User | None:
    try:
        return users.authenticate(session, token)
    except Refused:
        return None


def _upload_page(
    request: Request,
    database: Store,
    name: str,
    gpu: str,
    token: str | None,
    refusal: Refused | None = None,
    mode: str = "test",
) -> Response:
    with database.read() as session:
        values = {"user": _user(session, token), "board": boards.find(session, name, gpu), "now": time.time()}
    status_code, url = refusal.status if refusal else HTTPStatus.OK, str(request.base_url).rstrip("/")
    return page("submit.html", status_code, refusal=refusal, mode=mode, url=url, **values)


def _signed_in(request: Request, token: str, destination: str) -> Response:
    response = RedirectResponse(destination, HTTPStatus.SEE_OTHER)
    response.set_cookie(_COOKIE, token, _COOKIE_SECONDS, httponly=True, secure=request.url.scheme == "https")
    return response


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
