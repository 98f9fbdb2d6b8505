import json
import signal
import urllib.request

import pytest

from sprmamba_runtime import LiveSession, SprmError
from sprmamba_runtime.live.web.access import Access
from sprmamba_runtime.live.web.server import PageServer
from tests.live.rig import fetch, free_port, wait_for

TOKEN = "0123456789abcdef"


def test_the_page_follows_the_feed_and_other_pages_get_nothing(
    server, start, clip, browser, recognizer, site, tmp_path
):
    from playwright.sync_api import expect

    camera = server.publish(clip)
    run = start(server.url(), "--name", "room", "--serve", "--listen", 0)
    page, requested, errors = browser.new_page(), [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(run.page)
    expect(page.locator(".signal")).to_have_text("Live")
    expect(page.locator("img")).to_be_visible()
    expect(page.locator("img")).to_have_js_property("naturalWidth", 320)
    expect(page.locator("#caveat")).to_contain_text("untrained")
    expect(page.locator(".latency")).to_contain_text("ms")
    expect(page.locator(".in-phase")).to_contain_text("0:00:")
    expect(page.locator("#legend span")).to_have_text(list(recognizer.labels))
    expect(page.locator(".timeline rect").first).to_be_visible()
    expect(page.locator(".phase")).to_have_text(run.events("phase")[0]["phase"])

    (tmp_path / "index.html").write_text("<title>Another site</title>")
    other = browser.new_page()
    other.goto(site)
    outcomes = other.evaluate(
        """url => Promise.allSettled([
            fetch(url + "state").then(response => response.text()),
            fetch(url + "new-case/room", {method: "POST", mode: "no-cors"}),
            Object.assign(new Image(), {src: url + "picture/room"}).decode(),
        ])""",
        run.page,
    )
    assert [outcome["status"] for outcome in outcomes] == ["rejected"] * 3
    seen_s = run.feed()["time_s"]
    wait_for(lambda: run.feed()["time_s"] != seen_s)
    assert not run.events("case_ended")

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(run.page + "events", timeout=30) as stream:
        page.get_by_role("button", name="New case").click()
        page.get_by_role("button", name="End this case").click()
        lines = (json.loads(line[5:]) for line in stream if line.startswith(b"data:"))
        ended = next(event for event in lines if event["event"] == "case_ended")
        started = next(event for event in lines if event["event"] == "case_started")
    assert ended["reason"] == "requested" and started["case"] != ended["case"]
    expect(page.locator(".case")).to_have_text(started["case"])

    camera.kill()
    expect(page.locator(".phase")).to_have_text("No signal")
    expect(page.locator("img")).to_be_hidden()
    expect(page.locator(".in-phase")).to_be_hidden()
    run.finish(signal.SIGKILL)
    expect(page.locator(".phase")).to_have_text("No connection")
    assert not errors and all(url.startswith((run.page, "data:", "blob:")) for url in requested)


@pytest.fixture
def serve(recognizer):
    with LiveSession(recognizer, f"rtsp://127.0.0.1:{free_port()}/", names=["room"]) as session:
        servers = []

        def serve(token):
            servers.append(PageServer(Access.parse("0", token)))
            servers[-1].serve(session)
            return servers[-1].url

        yield serve
        for server in servers:
            server.close()


def test_without_a_token_only_loopback_names_and_the_page_itself_are_answered(serve):
    url = serve(None)
    assert fetch(url + "state", Host="localhost:1")[0] == 200
    assert fetch(url + "new-case/room", "POST", Origin=url[:-1])[0] == 202
    assert fetch(url + "new-case/hall", "POST")[0] == 404
    assert fetch(url + "new-case/room")[0] == 404
    assert fetch(url + "state", Host="rebound.example")[0] == 403
    assert fetch(url + "state", Sec_Fetch_Site="same-site")[0] == 403
    for origin in "null", "http://localhost:1":
        assert fetch(url + "new-case/room", "POST", Origin=origin)[0] == 403
    with pytest.raises(SprmError, match="choose another with --listen"):
        PageServer(Access.parse(url[7:-1], None))


def test_with_a_token_everything_needs_it(serve):
    url = serve(TOKEN)
    for path in "", "state", "health", "events", "picture/room", "state?token=%C3%A9":
        assert fetch(url + path)[0] == 401
    assert fetch(url + "new-case/room", "POST", Authorization="Bearer no")[0] == 401
    assert fetch(f"{url}?token={TOKEN}", Host="tower.example")[0] == 200
    assert fetch(url + "health", Authorization=f"Bearer {TOKEN}")[0] == 503
    assert fetch(f"{url}state?token={TOKEN}", Authorization="Basic cHJveHk6cHc=")[0] == 200
    assert fetch(url + "state", Authorization=f"Basic {TOKEN}")[0] == 401
    assert fetch(url + "health", "HEAD") == (401, b"")
    assert fetch(f"{url}events?token={TOKEN}", "HEAD") == (200, b"")
    with pytest.raises(SprmError, match="16 or more"):
        Access.parse("0.0.0.0:80", "short")
