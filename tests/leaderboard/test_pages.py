"""The pages, in headless Chromium."""

import time
from dataclasses import replace

import pytest
from arena import HONEST, outcome
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from support import RELAY

from harness.catalog.problems import find_problem
from harness.leaderboard.store import finals, leases
from harness.leaderboard.store.rankings import Milestone
from harness.leaderboard.web import chart
from harness.leaderboard.work import Progress
from harness.report import Verdict

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 360, "height": 740}
expect.set_options(timeout=60_000)


@pytest.fixture
def page(sqlite_arena, browser):
    """On a server without a runner. Every request must stay on it, and the browser must block nothing."""
    url, troubles = sqlite_arena.serve("--no-runner").url, []
    page = browser.new_page(base_url=url)
    page.set_default_timeout(60_000)
    page.on("request", lambda request: request.url.startswith(url) or troubles.append(request.url))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and troubles.append(message.text))
    yield page
    page.close()
    assert troubles == []


def upload(page, content, name="kernel.py"):
    page.locator("[type=file]").set_input_files({"name": name, "mimeType": "text/x-python", "buffer": content})
    page.get_by_label("leaderboard").check()
    page.get_by_role("button", name="Submit").click()


def test_an_author_uploads_watches_and_withdraws(page, sqlite_arena):
    arena = sqlite_arena
    arena.hand_in("ahead")
    page.goto("/")
    page.get_by_role("link", name="relay").click()
    page.get_by_role("link", name="Submit").click()
    page.get_by_label("Token").fill(arena.token("author"))
    upload(page, HONEST.encode())
    status = page.locator(".status")
    expect(status).to_contain_text("place 2 in the queue")
    arena.finish(arena.claim(), outcome(3000))
    expect(status).to_contain_text("place 1 in the queue")
    lease = arena.claim()
    with arena.database.write() as session:
        leases.renew(session, lease, Progress("N=64: sample 3 of 9", 0.5))
    expect(status).to_contain_text("sample 3 of 9")
    arena.finish(lease, outcome(2000))
    expect(status).to_contain_text("2.00 µs 1.98 µs to 2.02 µs · rank 1")

    entry = page.url
    page.get_by_role("link", name="relay on CPUx2").click()
    expect(page.locator("tr.own td, tr.own th")).to_have_text(
        ["1", "author kernel.py", "2.00 µs 1.98 µs to 2.02 µs", "200×", "2.00 µs"]
    )
    expect(page.locator(".chart circle")).to_have_count(2)
    page.get_by_role("link", name="Submit").click()
    upload(page, b"\0\1\2")
    expect(page.get_by_role("alert")).to_have_text("kernel.py: not a text file")

    page.goto(entry)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Withdraw").click()
    expect(status).to_contain_text("Not ranked: withdrawn")
    page.get_by_role("link", name="My entries").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()
    assert page.goto(entry).status == 403 and arena.ranking() == [(1, "ahead", 3000)]


@pytest.mark.slow
def test_every_page_keeps_text_as_text_and_fits_a_phone_in_light_and_dark(page, sqlite_arena):
    arena, long_name = sqlite_arena, "W" * 64
    statement = f"**Bold** {MARKUP} ![picture](/picture.png) [link](javascript:alert(1))"
    arena.load(
        problem=replace(
            find_problem(RELAY), description=statement, templates={"torch": find_problem(RELAY).folder / "task.py"}
        )
    )
    for number in range(52):
        arena.scored(f"user{number}", 1000 + 5 * number)
    arena.scored(long_name, 900, name=f"{long_name}.py")
    arena.scored(MARKUP, 5000, name=MARKUP)
    words = {"message": MARKUP, "detail": MARKUP * 20, "reproduce": MARKUP * 9, "output": {"0": MARKUP}}
    failed = arena.scored(MARKUP, None, name=MARKUP, source=MARKUP, verdict=Verdict.CRASH, **words)
    arena.finish(arena.claim(), outcome(90_000))

    page.set_viewport_size(PHONE)
    page.goto("/entries")
    page.get_by_label("Token").fill(arena.token(MARKUP))
    page.get_by_role("button", name="Sign in").click()
    board, backgrounds = "/boards/relay/CPUx2", set()
    expected = {
        "/": long_name,
        board: MARKUP,
        f"{board}?page=2": "user51",
        f"{board}/problem": MARKUP,
        f"{board}/submit": MARKUP,
        "/entries": MARKUP,
        f"/entries/{failed}": MARKUP * 20,
        "/machines": "2.0.0",
        f"/boards/{MARKUP}/x": MARKUP,
    }
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        for path, text in expected.items():
            page.goto(path)
            expect(page.locator("main")).to_contain_text(text)
            assert page.locator("main img, main script, a[href^=javascript]").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2

    page.goto(board)
    expect(page.locator("tbody .rank").nth(2)).to_have_text("=2")
    expect(page.locator("tfoot tr")).to_contain_text(["90.0 µs", "10 ns"])
    arena.load(deadline=time.time())
    for _ in arena.on_board(finals.begin):
        lease = arena.claim()
        heat = outcome(*[700] * len(lease.order.entries))
        for entry, report in zip(lease.order.entries, heat.reports, strict=True):
            report.verdict = Verdict.WRONG if entry.file_name == MARKUP else Verdict.PASS
        arena.finish(lease, heat)
    page.reload()
    expect(page.locator("main")).to_contain_text("Final standings")
    expect(page.locator("tr.own")).to_contain_text("wrong in the final")


@given(
    st.lists(st.tuples(st.floats(1e9, 2e9), st.floats(1, 1e12)), min_size=1),
    st.none() | st.floats(1, 1e12),
    st.floats(0, 3e9),
)
def test_the_chart_holds_every_record(records, limit, end):
    laid_out = chart.lay_out([Milestone(*record, "a") for record in records], {"limit": limit}, end)
    assert all(0 <= step.x <= 100 and 0 < step.y < 100 for step in laid_out.steps)
    assert 2 <= len(laid_out.ticks) <= 5 and all(0 <= y <= 100 for _, y in laid_out.ticks)
    levels = sorted([*((step.milestone.score_ns, step.y) for step in laid_out.steps), *laid_out.ticks])
    assert [y for _, y in levels] == sorted((y for _, y in levels), reverse=True)
