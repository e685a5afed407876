"""The example chat application, as two workers on one database, in Chromium.

Set TURNFOLD_SCREENSHOTS to a folder to keep pictures of the pages.
"""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from support.browser import BROWSER, QUIET, needs_browser
from turnfold.testing import Call, Error, Hold, Say, SimulatedProvider

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = needs_browser

APP = Path(__file__).parents[3] / "examples" / "chat"
FIRST, WHOLE = "First this, ", "First this, then that, and the rest."
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script> &amp; **bold**'
OURS = {"x-chat": "1"}


def model(request):
    said = request.user_texts[-1]
    if request.results_since_user:
        return Say(f"I was told: {request.results[-1].output}")
    if said == "Refund me":
        return Call("refund", {"order": 17}, reasoning="This needs approval.")
    if said == "Fail":
        return Error("insufficient_quota", message="org-4711 has no credit")
    return Say(WHOLE if said == "Tell me" else said, reasoning="Let me think.")


class Worker:
    """The application in a process of its own, on a port that outlives the process."""

    def __init__(self, folder, provider=None):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        url = provider.url if provider else ""
        self.settings = {"STORE": str(folder / "chat.db"), "PROVIDER_URL": url, "MODEL": "m"}
        self.start()

    def start(self):
        fd = self.listener.fileno()
        command = [sys.executable, "-B", "-m", "uvicorn", "app:app", f"--app-dir={APP}"]
        command += [f"--fd={fd}", "--log-level=warning"]
        self.process = subprocess.Popen(command, env=os.environ | self.settings, pass_fds=[fd])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        self.listener.close()


@pytest.fixture(scope="module")
def provider():
    with SimulatedProvider(model) as provider:
        yield provider


@pytest.fixture(scope="module")
def workers(provider, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    with closing(Worker(folder, provider)) as one, closing(Worker(folder, provider)) as other:
        yield one, other


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=BROWSER, args=QUIET)


@pytest.fixture
def new_user(browser):
    """Makes a browser profile. No script of its pages may raise."""
    errors = []
    with ExitStack() as stack:

        def make():
            user = browser.new_context(viewport={"width": 1000, "height": 640})
            user.on("weberror", lambda event: errors.append(event.error))
            return stack.enter_context(user)

        yield make
    assert errors == []


@pytest.fixture
def user(new_user):
    return new_user()


@pytest.fixture
def hold(provider):
    """Holds the next answer after its first words."""
    provider.inject(hold := Hold("text"))
    yield hold
    hold.release()


def visit(user, worker):
    page = user.new_page()
    page.goto(f"{worker.url}/?chat=one")
    return page


def say(page, text):
    expect(page.locator("#send")).to_be_visible()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def shows(page, *texts, busy=False, picture=None):
    expect(page.locator(".user, .assistant:not(:empty)")).to_have_text(list(texts))
    expect(page.locator("#stop" if busy else "#send")).to_be_visible()
    if picture and (folder := os.environ.get("TURNFOLD_SCREENSHOTS")):
        page.screenshot(path=Path(folder) / f"{picture}.png")


def test_a_refresh_in_mid_answer(user, workers, hold):
    say(page := visit(user, workers[0]), "Tell me")
    shows(page, "Tell me", FIRST, busy=True)
    page.reload()
    shows(page, "Tell me", FIRST, busy=True, picture="refreshed")
    hold.release()
    shows(page, "Tell me", WHOLE)
    expect(page.locator(".reasoning")).to_have_text(["Let me think."])


def test_a_second_tab_on_the_other_worker(user, workers, hold):
    say(first := visit(user, workers[0]), "Tell me")
    shows(first, "Tell me", FIRST, busy=True)
    shows(second := visit(user, workers[1]), "Tell me", FIRST, busy=True)
    hold.release()
    say(second, "Thanks")
    for page in (first, second):
        shows(page, "Tell me", WHOLE, "Thanks", "Thanks", picture="second-tab")


def test_stop_keeps_the_text_so_far(user, workers, hold):
    pages = [visit(user, worker) for worker in workers]
    say(pages[0], "Tell me")
    shows(pages[1], "Tell me", FIRST, busy=True)
    pages[1].get_by_role("button", name="Stop").click()
    for page in pages:
        expect(page.get_by_role("status")).to_have_text("Stopped.")
        shows(page, "Tell me", FIRST, picture="stopped")
    hold.release()
    say(pages[0], "Again")
    shows(pages[1], "Tell me", FIRST, "Again", "Again")


@pytest.mark.parametrize(
    ("button", "told"),
    [
        ("Approve", "Order 17 is refunded."),
        ("Deny", "Error: this call was not run, because it was denied."),
    ],
    ids=["approve", "deny"],
)
def test_an_approval_is_answered_in_another_tab(user, workers, button, told):
    say(first := visit(user, workers[0]), "Refund me")
    expect(first.get_by_role("button", name=button)).to_be_visible()
    shows(first, "Refund me", busy=True, picture="approval")
    (second := visit(user, workers[1])).get_by_role("button", name=button).click()
    for page in (first, second):
        shows(page, "Refund me", f"I was told: {told}", picture=button.lower())
        expect(page.locator(".call button")).to_have_count(0)


def test_a_killed_worker_s_answer_is_finished_by_the_other(user, provider, hold, tmp_path):
    with closing(Worker(tmp_path, provider)) as doomed:  # It is alone, so it runs the turn.
        say(first := visit(user, doomed), "Tell me")
        shows(first, "Tell me", FIRST, busy=True)
        with closing(Worker(tmp_path, provider)) as heir:
            shows(second := visit(user, heir), "Tell me", FIRST, busy=True)
            doomed.kill()
            shows(second, "Tell me", WHOLE, picture="taken-over")
            expect(first.get_by_role("status")).to_have_text("Reconnecting…")
            doomed.start()
            for page in (first, second):
                shows(page, "Tell me", WHOLE)
                expect(page.locator(".reasoning")).to_have_text(["Let me think."])


def test_markup_stays_text_and_a_provider_s_error_stays_private(user, workers):
    say(page := visit(user, workers[0]), MARKUP)
    shows(page, MARKUP, MARKUP)
    say(page, "Fail")
    expect(page.get_by_role("status")).to_have_text("The model's provider refused the request.")
    shows(page, MARKUP, MARKUP, "Fail", picture="markup")
    expect(page.locator("#chats a")).to_have_text([MARKUP[:60]])
    assert (page.title(), page.locator("img").count()) == ("turnfold chat", 0)


def test_nobody_else_can_read_stop_or_approve_a_chat(new_user, workers):
    ann, bob, url = new_user(), new_user(), workers[0].url
    say(page := visit(ann, workers[0]), "Refund me")
    page.route("**/answer", lambda route: route.abort())
    with page.expect_request("**/answer") as asked:
        page.get_by_role("button", name="Approve").click()
    approval = asked.value.post_data_json

    def post(user, action, headers):
        return user.request.post(f"{url}/chats/one/{action}", data=approval, headers=headers).status

    assert post(bob, "stop", OURS) == 401
    his = visit(bob, workers[0])
    assert bob.request.get(f"{url}/chats").json() == []
    assert [post(bob, action, OURS) for action in ("stop", "answer")] == [404, 404]
    say(his, "Mine")
    shows(his, "Mine", "Mine")
    # Another site's form would carry her cookie, but not our header.
    assert [post(ann, action, {}) for action in ("send", "stop", "answer")] == [403] * 3
    page.reload()
    page.unroute("**/answer")
    page.get_by_role("button", name="Approve").click()
    shows(page, "Refund me", "I was told: Order 17 is refunded.")


def test_a_message_whose_acknowledgement_was_lost_counts_once(user, workers):
    page = visit(user, workers[0])
    page.route("**/events", lambda route: route.abort())
    page.reload()
    page.route("**/send", lambda route: (route.fetch(), route.abort()), times=1)
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/send")):
        say(page, "Once")
    expect(page.get_by_label("Message")).to_have_value("Once")
    with page.expect_response("**/send"):
        page.keyboard.press("Enter")
    page.unroute("**/events")
    say(page, "Twice")
    shows(page, "Once", "Once", "Twice", "Twice")


def test_it_runs_with_no_provider(user, tmp_path):
    with closing(Worker(tmp_path)) as worker:
        say(page := visit(user, worker), "Where is my order?")
        answer = "Order 17 left the warehouse on Monday."
        shows(page, "Where is my order?", answer, picture="simulated")
