import json
import os
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from attrs import evolve

from support.browser import BROWSER, QUIET, needs_browser
from support.scenes import SCENES, converse, dropped, record, save
from support.windows import Worker
from turnfold import Image, Price, Target
from turnfold.engine import fold
from turnfold.engine.events import ToolFinished
from turnfold.engine.history.rope import Rope
from turnfold.engine.log.codec import converter
from turnfold.replay import to_html
from turnfold.replay.report import html_pieces
from turnfold.replay.report.pictures import ROOM
from turnfold.testing import Answer, Call, Error, Rule, Say, SimulatedProvider

FLAGS = ["--headless", *QUIET, "--enable-logging=stderr", "--dump-dom"]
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
    assert dom.text.count(MARKUP) == 8  # title twice, model thrice, instructions, user, assistant
    assert [tag for tag, _ in dom.tags if tag in ("img", "script")] == ["script", "script"]
    assert (dom.count("entry repair"), dom.count("said placeholder")) == (1, 1)
    assert f"State after event {len(log)}" in dom.text


def driven(log, script, folder):
    page = re.sub("<meta http-equiv.*", "", to_html(log))  # the policy would stop our script
    return rendered(f"{page}<script>{script}</script>", folder)


CLICK_THEN_UP = """
document.querySelector(".said.tool").click();
document.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowUp" }));
"""


@needs_browser
def test_a_click_and_a_key_choose_the_step(tmp_path):
    dom = driven(dropped(), CLICK_THEN_UP, tmp_path)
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
        expected["conversation"] |= {"original": None, "receipts": {}}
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


PIXEL = Image("image/gif", "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==")


def looking(results, prompt="Go"):
    """Returns the log of a turn in which a tool returns each of these results."""

    async def look(n: int):
        """Look at the screen."""
        return results[n]

    script = [*(Call("look", {"n": n}) for n in range(len(results))), Say("Seen.")]
    options = {"tools": [look], "auto_compact": False, "max_steps": None}
    return converse(SimulatedProvider(script).transport(), lambda s: s.send(prompt), **options)[1]


def eventful():
    """Returns a log with a compaction, a failover, a set-aside item and a stopped turn."""
    worker = Worker(12, lambda n: "line\n" * 1000)
    down = Rule(Error("insufficient_quota"), when=lambda request: request.holds("12: line"))
    refusal = Error("E_4711", type="odd", status=400)
    own = SimulatedProvider(worker, rules=[down])
    spare = SimulatedProvider(rules=[Rule(refusal, when=lambda r: r.holds("12: line"))])

    async def act(session):
        async with session.stream("Go") as updates:
            async for _ in updates:
                if session.state.turn.set_aside:
                    break

    fallback = Target(model="spare", transport=spare.transport("chat"))
    options = {"tools": [worker.read], "context_window": 16_000, "price": Price(100, 100)}
    return converse(own.transport(), act, fallbacks=[fallback], **options)[1]


@needs_browser
def test_unusual_events_and_the_cost_are_shown_and_a_total_leads_to_its_step(tmp_path):
    log = eventful()
    dom = driven(log, 'document.querySelector(".provider button").click()', tmp_path)
    probes = sum(bool(getattr(event, "probe", None)) for event in log)
    for total in ("1 compaction", "1 failover", "1 set-aside item", "1 stopped turn"):
        assert f"\n{total}\n" in dom.text
    assert probes and f"\n{probes} probe" in dom.text
    assert (dom.count("mark provider"), dom.count("mark repair")) == (1, probes + 1)
    assert f"\n${fold(log).usage.cost:.2f}\n" in dom.text
    assert "Model\nfallback 1, spare" in dom.text and "Set aside\nnothing" in dom.text


@needs_browser
def test_a_long_session_is_drawn_where_it_is_looked_at(tmp_path):
    log = looking([f"result {n}." for n in range(300)])
    [wanted] = [e for e in log if isinstance(e, ToolFinished) and e.result.text == "result 150."]
    dom = rendered(to_html(log), tmp_path, f"#{wanted.seq}")
    assert "result 150." in dom.text and "result 299." not in dom.text
    assert "300 results" in dom.text and "History\n302 items" in dom.text


@needs_browser
def test_pictures_are_shown_unless_they_are_elsewhere_or_could_hold_a_script(tmp_path):
    pixel, drawing = PIXEL, Image("image/svg+xml", "AAAA")
    linked = {"type": "input_image", "image_url": "https://pictures.example/a.png"}
    prompt = ["Look.", pixel, {"role": "user", "content": [linked]}]
    dom = rendered(to_html(looking([pixel, drawing], prompt)), tmp_path)
    assert [found["src"] for tag, found in dom.tags if tag == "img"] == [pixel.data_url] * 2
    assert "Left out: 2 pictures" in dom.text


def test_only_the_latest_pictures_are_kept():
    shots = [Image("image/png", letter * (ROOM // 3)) for letter in "ABCDE"]
    page = to_html(looking(shots))
    data = data_of(page)
    assert [url for _, url in data["pictures"]] == [shot.data_url for shot in shots[3:]]
    assert data["omitted"]["pictures"] == 3 and len(page) < ROOM


def test_a_huge_result_is_cut_to_its_ends_unless_it_is_wanted_in_full(turnfold):
    result = f"first {'x' * 1_000_000} last"
    save(looking([result]), "store")
    page, full = (turnfold("show", "store", "s", "--html", *f).stdout for f in ([], ["--full"]))
    assert len(page) < 50_000 and data_of(page)["omitted"]["texts"] == 1
    assert re.search(r"first x+\\n\[996,061 characters left out]\\nx+ last", page)
    assert full.count(result) == 1 and data_of(full)["omitted"]["texts"] == 0


def test_the_page_is_written_while_the_log_is_read():
    log = iter(record())
    assert any('"RequestSent"' in piece for piece in html_pieces(log, "s"))
    assert any(isinstance(event, ToolFinished) for event in log)


def test_no_page_is_left_of_a_session_that_cannot_be_read(turnfold):
    save(record(), "store")
    turnfold("show", "store", "other", "--html", "-o", "page.html", status=2)
    assert not Path("page.html").exists()
    assert not turnfold("show", "store", "other", "--html", status=2).stdout
