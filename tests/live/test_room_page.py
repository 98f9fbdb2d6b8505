"""The live page in a browser. The tests share one running feed, and break its answers in flight."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import pytest

from sprmamba_runtime import Event, LiveSession, LiveSettings, SprmError, Tracker
from sprmamba_runtime.live.clock import now
from sprmamba_runtime.live.web.access import Access
from sprmamba_runtime.live.web.server import PageServer
from sprmamba_runtime.report.pages import words
from tests.clips import draw
from tests.live.rig import camera_clip, fetch, wait_for
from tests.report.reading import CHOLEC80, PHONE, overflow

expect = pytest.importorskip("playwright.sync_api").expect

TOKEN = "0123456789abcdef"
FULL_HD = {"width": 1920, "height": 1080}


@contextmanager
def serving(session, token=None):
    with closing(PageServer(Access.parse("0", token))) as server:
        server.serve(session)
        yield server
        server.watched_at = 0  # no page is waiting for a farewell


@contextmanager
def running(recognizer, inputs, names):
    ended = []

    def follow():
        with suppress(SprmError):
            ended.extend(u for u in session if isinstance(u, Event) and u.kind == "case_ended")

    with (
        LiveSession(
            recognizer, inputs, LiveSettings(realtime=True, timeout_s=30), names
        ) as session,
        serving(session) as server,
    ):
        thread = threading.Thread(target=follow)
        thread.start()
        try:
            yield SimpleNamespace(session=session, url=server.url, ended=ended)
        finally:
            session.stop()
            thread.join()


@pytest.fixture(scope="module")
def long_feed(recognizer, tmp_path_factory):
    clip = camera_clip(tmp_path_factory.mktemp("long") / "a.mp4", (64, 36), rate=1, seconds=600)
    with running(recognizer, [clip], ["room"]) as feed:
        yield feed


@pytest.fixture
def room(long_feed, page):
    page.goto(long_feed.url)
    expect(page.locator("section")).to_have_attribute("data-status", "live")
    long_feed.ended.clear()
    long_feed.case = long_feed.session.views()["room"].case
    return long_feed


def state_of(room):
    return json.loads(fetch(room.url + "state")[1])


def wait_for_a_row(room):
    """By then, any request that was made has been acted on."""
    for _ in range(2):
        latest = room.session.views()["room"].row
        wait_for(lambda latest=latest: room.session.views()["room"].row not in (latest, None))


def test_no_slip_of_the_hand_ends_a_case(room, page):
    button = page.get_by_role("button", name="New case for room")
    dialog = page.get_by_role("dialog", name="End the case on room?")
    button.dblclick()
    expect(dialog).to_be_visible()
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()

    # A second tap that happens to land where the confirming button appears.
    button.evaluate("button => { button.click(); document.getElementById('confirm').click(); }")
    expect(page.locator("#confirm")).to_be_enabled()
    page.mouse.click(5, 5)
    expect(dialog).to_be_hidden()

    button.focus()
    page.keyboard.down("Enter")
    expect(page.locator("#confirm")).to_be_enabled()
    for _ in range(5):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(dialog).to_be_visible()
    page.keyboard.press("Enter")
    expect(dialog).to_be_hidden()
    wait_for_a_row(room)
    assert not room.ended


def test_a_question_goes_with_its_case_and_a_repeat_ends_no_other(room, page):
    page.get_by_role("button", name="New case").click()
    page.evaluate(
        """() => {
          window.statuses = new Set();
          const section = document.querySelector("section");
          new MutationObserver(() => statuses.add(section.dataset.status))
            .observe(section, {attributes: true});
        }"""
    )
    address = f"{room.url}new-case/room?case={room.case}"
    assert fetch(address, "POST")[0] == 202
    while room.session.views()["room"].case in (room.case, None):
        assert fetch(room.url + "health", "HEAD") == (200, b"")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.locator(".note")).to_contain_text("on request")
    assert fetch(address, "POST")[0] == 200
    room.session.new_case("room", room.case)  # as if it had passed the server's check just in time
    wait_for_a_row(room)
    assert [event.case for event in room.ended] == [room.case]
    assert set(page.evaluate("[...statuses]")) <= {"live", "starting"}


def test_a_slow_answer_is_not_called_a_failure(room, page):
    held = []
    page.route("**/new-case/**", lambda route: held.append(route.request.url))
    page.get_by_role("button", name="New case").click()
    page.get_by_role("button", name="End this case").click()
    expect(page.locator(".note")).to_have_text("No answer yet. It is safe to press New case again.")
    assert held == [f"{room.url}new-case/room?case={room.case}"]
    assert fetch(held[0], "POST")[0] == 202
    expect(page.locator(".note")).to_contain_text("The last case ended")


def test_a_picture_whose_successor_hangs_is_taken_down(room, page):
    picture = page.get_by_alt_text("The latest picture of room")
    expect(picture).to_be_visible()
    page.route("**/picture/**", lambda route: None)
    expect(page.get_by_text("The picture does not arrive")).to_be_visible()
    expect(picture).to_be_hidden()
    page.unroute_all(behavior="ignoreErrors")
    expect(picture).to_be_visible()


def test_a_changed_token_is_named_and_can_be_entered_on_a_phone(room, page):
    page.set_viewport_size(PHONE)
    with serving(room.session, TOKEN) as server:
        page.goto(f"{server.url}?token={TOKEN}")
        expect(page.locator(".signal")).to_have_text("Live")
        server.access = Access.parse("0", TOKEN[::-1])
        expect(page.locator(".phase")).to_have_text("Token refused")
        expect(page.locator("img")).to_be_hidden()
        page.reload()
        assert overflow(page) <= 0 and page.locator("meta[name=viewport]").count()
        page.get_by_label("Token").fill(TOKEN[::-1])
        page.keyboard.press("Enter")
        expect(page.locator(".signal")).to_have_text("Live")


def test_the_end_of_a_run_is_no_crash_and_a_failed_feed_gives_its_cause(
    start, clip, page, tmp_path
):
    (tmp_path / "bad.mp4").write_text("not a video")
    run = start(clip, "bad.mp4", "--realtime", "--serve", "--listen", 0)
    page.goto(run.page)
    good = page.get_by_role("region", name="clip")
    bad = page.get_by_role("region", name="bad")
    expect(bad.locator(".phase")).to_have_text("Feed failed")
    expect(bad.locator(".reason")).to_contain_text("the feed failed: ")
    expect(bad.get_by_role("button")).to_be_disabled()
    with page.expect_event("requestfailed", lambda asked: "state" in asked.url, timeout=30_000):
        pass
    page.wait_for_timeout(100)
    assert run.finish(None) == 1
    assert bad.locator(".reason").inner_text().partition(": ")[2] in run.stderr
    assert good.locator(".phase").inner_text() == "Ended"
    assert "It lasted 0:00:0" in good.locator(".note").inner_text()
    assert good.locator(".timeline rect").count()


def test_a_gap_is_spoken_and_a_case_that_it_ends_is_not_wiped_without_a_word(recognizer, page):
    clock = SimpleNamespace(s=now() - 1000)
    settings = LiveSettings()
    tracker = Tracker(recognizer, settings, "room", clock=lambda: clock.s)
    for step_s in (1, 1, 10, 1):
        clock.s += step_s
        tracker.push(draw(0))
    session = SimpleNamespace(
        recognizer=recognizer, settings=settings, views=lambda: {"room": tracker.view}
    )
    clock.s += 121
    tracker.idle()
    with serving(session) as server:
        page.goto(server.url)
        expect(page.locator(".note")).to_contain_text("120 s without signal. It lasted 0:00:13.")
        expect(page.locator(".phase")).to_have_text("No signal")
        timeline = page.get_by_role("img", name="Timeline of room")
        assert "no signal from 0:00:02" in timeline.get_attribute("aria-label")
        tracker.close()
        assert fetch(server.url + "new-case/room", "POST")[0] == 409


# The size of the phase and of the time in it, and whether each word of the phase is whole and seen.
MEASURE = """section => {
  const size = (name) => parseFloat(getComputedStyle(section.querySelector(name)).fontSize);
  const box = section.querySelector(".phase").getBoundingClientRect();
  const isWhole = (word) => {
    const range = document.createRange();
    range.selectNodeContents(word);
    const [line, ...more] = range.getClientRects();
    const isInside = line.right <= box.right + 1 && line.bottom <= box.bottom + 0.1 * line.height;
    return isInside && !more.length;
  };
  const words = [...section.querySelector(".phase span").childNodes].filter((node) => node.data);
  return [size(".phase"), size(".in-phase"), words.every(isWhole)];
}"""


def test_it_reads_from_across_the_room_and_on_a_phone(room, page):
    state = state_of(room)
    state["colours"] = [(label, "#88ccee") for label in CHOLEC80]
    state["words"] = [(label, words(label)) for label in CHOLEC80]
    feed = state["feeds"][0] | {"phase": CHOLEC80[1], "in_phase": "1:23:45"}
    feed["latest"] = {"phase": CHOLEC80[1], "confidence": 0.9, "familiar": False}
    page.route("**/state*", lambda route: route.fulfill(json=state))
    for screen, feeds, least_px in [
        (FULL_HD, 1, 130),
        (FULL_HD, 2, 85),
        (FULL_HD, 3, 60),
        (FULL_HD, 4, 60),
        (PHONE, 2, 30),
    ]:
        name = "theatre_with_a_very_long_name_on_the_second_floor_number"
        state["feeds"] = [feed | {"name": f"{name}{number}"} for number in range(feeds)]
        page.set_viewport_size(screen)
        page.reload()
        expect(page.locator(".unfamiliar:visible")).to_have_count(feeds)
        page.wait_for_timeout(100)
        phase_px, time_px, is_whole = page.locator("section").last.evaluate(MEASURE)
        assert is_whole and phase_px >= least_px and time_px >= 0.6 * least_px
        assert overflow(page) <= 0
        if screen is FULL_HD:
            assert page.evaluate("document.documentElement.scrollHeight") <= 1080
