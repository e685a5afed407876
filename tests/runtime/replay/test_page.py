import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from attrs import evolve

from support.scenes import SCENES, dropped, record, save
from turnfold.engine import fold
from turnfold.engine.history.rope import Rope
from turnfold.engine.log.codec import converter
from turnfold.replay import to_html
from turnfold.testing import Answer, Call, Say

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
needs_browser = pytest.mark.skipif(not BROWSER, reason="no chromium on PATH")
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --enable-logging=stderr --dump-dom""".split()  # noqa: SIM905
MARKUP = '</script><!--<script><img src=x onerror="document.title=1"> $data &amp; <b>bold</b>'


class Dom(HTMLParser):
    """The tags of a page, and the text that it shows."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem not in ("script", "style"):
            self.text += data + "\n"

    def count(self, classes):
        return sum(attributes.get("class") == classes for _, attributes in self.tags)


def rendered(page, folder, fragment=""):
    (folder / "page.html").write_text(page)
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    url = (folder / "page.html").as_uri() + fragment
    command = [BROWSER, *FLAGS, *as_root, f"--user-data-dir={folder / 'profile'}", url]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ":CONSOLE" not in done.stderr  # a script error, or something that the policy blocked
    return Dom(done.stdout)


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


@needs_browser
def test_the_page_shows_the_conversation_the_timeline_and_a_state(tmp_path):
    dom = rendered(to_html(dropped(), "order-17"), tmp_path, "#15")
    for kind in ("user", "tool", "result", "discard", "assistant"):
        assert dom.count(f"said {kind}") == 1
    for text in (
        "order-17",
        "2 connections",
        "retry 1 of 3 follows in 1.00 s",
        "State after event 15, AttemptFailed",
        "Connection\n#1, reconnecting",
        "History\n3 items",
    ):
        assert text in dom.text


@needs_browser
def test_recorded_text_stays_text_and_repairs_are_marked(tmp_path):
    script = [Call("nothing", MARKUP, reasoning="Hm."), Say(MARKUP)]
    log = record(
        script,
        SCENES["reasoning dropped"]["faults"],
        lambda session: session.send(MARKUP),
        model=MARKUP,
        instructions=MARKUP,
    )
    dom = rendered(to_html(log, MARKUP), tmp_path)
    assert dom.text.count(MARKUP) == 7  # title twice, model twice, instructions, user, assistant
    assert [tag for tag, _ in dom.tags if tag in ("img", "script")] == ["script", "script"]
    assert (dom.count("entry repair"), dom.count("said placeholder")) == (1, 1)
    assert f"State after event {len(log)}" in dom.text


CLICK_THEN_UP = """<script>
document.querySelector(".said.tool").click();
document.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowUp" }));
</script>"""


@needs_browser
def test_a_click_and_a_key_choose_the_step(tmp_path):
    page = re.sub("<meta http-equiv.*", "", to_html(dropped()))  # the policy would stop our script
    dom = rendered(page + CLICK_THEN_UP, tmp_path)
    assert "State after event 8, ResponseAccepted" in dom.text
    assert "Open calls\nstep (pending)" in dom.text


def test_the_page_needs_and_allows_no_network():
    tags = Dom(to_html(dropped())).tags
    assert not [tag for tag, attributes in tags if attributes.keys() & {"src", "href"}]
    [policy] = [attributes["content"] for _, attributes in tags if "http-equiv" in attributes]
    assert policy.startswith("default-src 'none';")
    assert "unsafe" not in policy


@pytest.mark.parametrize("scene", SCENES)
def test_the_patches_rebuild_the_state_at_every_step(scene):
    log, root = record(**SCENES[scene]), {}
    for step in data_of(to_html(log))["steps"]:
        for path, value, *kept in step["patches"]:
            parent, key = root, "state"
            for inner in path:
                parent, key = parent[key], inner
            parent[key] = parent[key][: kept[0]] + value if kept else value
        state = fold(log[: root["state"]["seq"]])
        state = evolve(state, draft=state.draft and evolve(state.draft, frames=Rope()))
        expected = json.loads(json.dumps(converter.unstructure(state)))
        expected["inbound"] = expected["conversation"]["request_fields"] = None
        expected["conversation"]["history"] = list(state.history.texts)
        assert root["state"] == expected


@pytest.mark.parametrize("together", [False, True])
def test_the_page_grows_with_the_log_and_no_faster(together):
    def size(steps):
        calls = [Call("step", {"n": n}) for n in range(steps)]
        script = [*([Answer(*calls)] if together else calls), Say("Done.")]
        return len(to_html(record(script))) - len(to_html([]))

    assert size(100) < 10.5 * size(10)


def test_a_damaged_log_is_shown_up_to_the_damage(turnfold):
    save(record(), "store")
    path = Path("store/s.jsonl")
    path.write_text(path.read_text().replace("did 1", "did 2"))
    turnfold("show", "store", "s", "--html", "-o", "page.html")
    data = data_of(Path("page.html").read_text())
    assert (len(data["steps"]), data["damage"][:9]) == (8, "record 10")
