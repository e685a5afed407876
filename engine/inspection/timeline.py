"""A log as people read it: what happened, and the reason for each decision."""

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from attrs import frozen

from turnfold.engine import events, pairing
from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.reading.errors import close_details
from turnfold.engine.events import Event
from turnfold.engine.history.edits import Edit, appending, edit_between
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.engine.inspection import reasons
from turnfold.engine.inspection.moments import Moment, moments
from turnfold.engine.policy import embedded
from turnfold.engine.policy.calls import pending as pending_calls
from turnfold.engine.policy.context.compaction import SUMMARY
from turnfold.engine.results import Response, Result
from turnfold.engine.settings import Settings
from turnfold.engine.state import Call
from turnfold.engine.transitions import calls as tool_calls
from turnfold.engine.updates import CallFinished, CallStarted, Discard, OtherFrame, ResponseFinished

Kind: TypeAlias = Literal[
    "session",
    "turn",
    "history",
    "user",
    "assistant",
    "discard",
    "connection",
    "request",
    "failure",
    "tool",
    "result",
    "placeholder",
    "repair",
    "compaction",
    "provider",
]


@frozen
class Entry:
    """One line of a timeline. An event may have several, and one that only streams has none."""

    seq: int
    at: float
    kind: Kind
    summary: str
    reason: str = ""
    """Why the engine decided so, or what it does about a failure."""
    text: str = ""
    """What was said, in full."""


_Line: TypeAlias = tuple[Kind, str, str, str]


def timeline(log: Iterable[Event]) -> Iterator[Entry]:
    """Returns the entries of a whole log, each as soon as its event comes."""
    for moment in moments(log):
        yield from entries(moment)


def entries(moment: Moment) -> list[Entry]:
    """Returns the entries of one event."""
    parts = (_of_host, _of_link, _of_calls, _of_outcome, _of_conclusion)
    lines = (line for part in parts for line in part(moment))
    return [Entry(moment.event.seq, moment.event.at, *line) for line in lines]


def text_of(item: Item) -> str:
    """Returns what a message says. An item or a part that is not plain text is given as JSON."""
    content = item.get("content") or item.get("output")
    if not isinstance(content, (str, list)) or item.get("tool_calls"):
        return dump(item)
    return content if isinstance(content, str) else "\n".join(map(_text_of_part, content))


def _text_of_part(part: object) -> str:
    if isinstance(part, dict) and isinstance(text := part.get("text"), str):
        return text
    is_image = isinstance(part, dict) and "image" in str(part.get("type"))
    return "[image]" if is_image else dump(part)


def _of_host(moment: Moment) -> Iterator[_Line]:
    before, after = moment.before, moment.after
    match moment.event:
        case events.Started():
            yield "session", "started", "", ""
        case events.Resumed():
            crashed = before.turn.status == "running"
            yield "session", "reopened", "its last writer died in mid-turn" if crashed else "", ""
        case events.Forked(source=source):
            yield "session", f"forked from {source}", "", ""
        case events.Stopped():
            yield "session", "closed", "", ""
        case events.Configured(settings):
            yield "session", _outline(settings), "", settings.instructions or ""
        case events.Imported(items):
            yield "session", f"imported {_count(len(items), 'item')}", "", ""
            yield from map(_earlier, items)
        case events.Compacted(items):
            yield "session", f"compacted {_count(len(before.history), 'item')}", "", ""
            yield from _edit_lines(items)
        case events.InputAdded(items):
            joins = after.turn.number == before.turn.number
            summary = f"{'joins' if joins else 'starts'} turn {after.turn.number}"
            yield "user", summary, "", "\n".join(map(text_of, items))
        case events.RequestMade():
            yield from _of_request(moment)
        case events.TurnResumed():
            yield "turn", f"turn {after.turn.number} resumed", "", ""
        case events.Cancelled():
            yield "turn", "cancelled", "nobody waits for the reply", ""
        case events.StopAsked():
            yield "turn", "stop asked for", "", ""
        case events.WarmUpAsked():
            yield "session", "warm-up asked for", "", ""
        case events.TurnEnded(status):
            for call in pending_calls(after) if status == "paused" else ():
                yield "tool", f"{_label(call)} waits for {call.gate}", "", call.arguments
            reason = reasons.for_ending(after, status)
            yield "turn", f"turn {before.turn.number} {status}", reason, ""


def _of_request(moment: Moment) -> Iterator[_Line]:
    """Tells what another runtime's request adds to the last response."""
    before, after = moment.before, moment.after
    verb = "continues" if after.turn.number == before.turn.number else "starts"
    yield "turn", f"the host's request {verb} turn {after.turn.number}", "", ""
    dialect = dialect_named(after.settings.dialect)
    for item in edit_between(before.history, after.history):
        if isinstance(item, dict) and not (before.turn.response and dialect.from_model(item)):
            is_prompt = item.get("role") == "user" and verb == "starts"
            yield ("user", "said", "", text_of(item)) if is_prompt else _earlier(item)


def _of_link(moment: Moment) -> Iterator[_Line]:
    before = moment.before
    match event := moment.event:
        case events.Dialing(attempt, route):
            reason = reasons.for_dialing(before, event)
            yield "connection", f"#{attempt} dialling ({route})", reason, ""
        case events.Opened(attempt):
            yield "connection", f"#{attempt} open", "", ""
        case events.Closed(attempt, close):
            in_use = before.draft or before.connection.status == "connecting"
            lost = in_use and before.connection.hears(attempt)  # the failure follows, in full
            said = "" if lost or close.code == 1000 else close_details(close, event.at)
            yield "connection", f"#{attempt} {'lost' if lost else 'ended'}", str(said), ""
        case events.HungUp(attempt, why) if why != "closed":
            yield "connection", f"#{attempt} hung up", reasons.FOR_HANGING_UP[why], ""
        case events.RequestSent(summary=tuple()):
            yield "request", "asked for a summary", reasons.for_sending(before, event), ""
        case events.RequestSent(start=start, end=end):
            size = _count(end - start, "new item" if event.parent else "item")
            summary = f"sent {size}" if event.parent else f"sent the whole history, {size}"
            summary += ", to warm up" if event.warm_up else ", as a probe" if event.probe else ""
            yield "request", summary, reasons.for_sending(before, event), ""
        case events.SteerSent(input=seq):
            yield "request", f"steered with event {seq}", "a response is in flight", ""


def _of_calls(moment: Moment) -> Iterator[_Line]:
    event = moment.event
    key = None if isinstance(event, events.InputAdded) else getattr(event, "key", None)
    call = tool_calls.find(moment.before, key) if key else None
    if call is None:
        return
    label = _label(call)
    for update in moment.updates:
        if isinstance(update, CallStarted):
            yield "tool", f"{label} started", reasons.for_running(call), call.arguments
        elif isinstance(update, CallFinished) and (result := update.call.result):
            if isinstance(event, events.ToolFinished):
                verb = "failed" if result.is_error else "returned"
                late = "it came after its placeholder" if call.result else ""
                yield "result", f"{label} {verb}", late, _said(result)
            else:
                closed = event.reason if isinstance(event, events.CallClosed) else None
                reason = reasons.FOR_A_PLACEHOLDER[closed] if closed else "the host denied it"
                yield "placeholder", f"{label} has no real result", reason, result.text
    if isinstance(event, events.ToolStopping):
        yield "tool", f"{label} is being cancelled", "its turn is no longer running", ""
    elif isinstance(event, events.ToolStopped):
        yield "tool", f"{label} was cancelled", "", ""
    elif isinstance(event, events.CallApproved):
        yield "tool", f"{label} approved", "", ""
    elif isinstance(event, events.CallChecked) and event.error:
        yield "tool", f"{label} needs approval", f"its rule raised {event.error}", ""
    elif isinstance(event, events.ToolProgressed):
        yield "tool", f"{label} reports progress", "", event.text


def _of_outcome(moment: Moment) -> Iterator[_Line]:
    for update in moment.updates:
        if isinstance(update, ResponseFinished):
            yield "assistant", _answer(update.response, moment), "", update.response.text
        elif isinstance(update, Discard):
            yield "discard", "partial answer dropped", "it never finished", update.text
        elif isinstance(update, OtherFrame) and update.malformed:
            yield "failure", "a frame was malformed", "", update.text


def _of_conclusion(moment: Moment) -> Iterator[_Line]:
    before, after = moment.before, moment.after
    rewrote = f"rewrote the history: {len(before.history)} items became {len(after.history)}"
    match event := moment.event:
        case events.AttemptFailed():
            yield "failure", str(event.failure), reasons.after_failure(after, event), ""
            if event.history is not None and event.history != appending(before.history, ()):
                yield "repair", rewrote, "the provider rejected it", "\n".join(event.set_aside)
        case events.HistoryRewritten(reason="rejected"):
            yield "repair", "took back what was last sent", "the provider rejected it", ""
        case events.HistoryRewritten(reason="shortened"):
            sizes = f"{before.history.size:,} bytes became {after.history.size:,}"
            yield (
                "compaction",
                f"shortened long items: {sizes}",
                "the context window is nearly full",
                "",
            )
        case events.Summarised(edit):
            sizes = f"{len(before.history)} items became {len(after.history)}"
            texts = (text_of(item) for item in edit if isinstance(item, dict))
            summary = next((text for text in texts if text.startswith(SUMMARY)), "")
            yield (
                "compaction",
                f"summarised the history: {sizes}",
                "",
                summary.removeprefix(SUMMARY),
            )
        case events.WentBack():
            yield "provider", f"went back to {after.settings.model}", "the cool-down is over", ""
        case events.HistoryTranslated():
            summary = (
                f"translated the history for {after.settings.model}, in {after.settings.dialect}"
            )
            yield "provider", summary, "", "\n".join(event.changes)
        case events.ReplyRejected(items):
            yield (
                "repair",
                "asked for the reply again",
                "it does not fit the output type",
                text_of(items[0]),
            )
        case events.HistoryRewritten() if before.settings.embedded:
            repair = embedded.repaired(before)
            changes = "\n".join(map(str, repair.changes if repair else ()))
            yield "repair", rewrote, "the host's calls and results were not in pairs", changes
        case events.HistoryRewritten() if after.history != before.history:
            yield "repair", rewrote, "it held a call that will never be answered", ""
        case events.ProbeAnswered(accepted):
            yield "request", f"the probe was {'accepted' if accepted else 'refused'}", "", ""
        case events.SearchEnded(set_aside=()):
            yield "repair", "set nothing aside", "no probe showed a cause in the history", ""
        case events.SearchEnded():
            for name in event.set_aside:
                yield "repair", f"set aside {name}", "only with it was the request refused", ""


def _edit_lines(edit: Edit) -> Iterator[_Line]:
    for entry in edit:
        if isinstance(entry, dict):
            yield _earlier(entry)
        else:
            yield "history", f"kept items {entry[0]} to {entry[1] - 1}", "", ""


def _answer(response: Response, moment: Moment) -> str:
    calls = moment.after.conversation.calls
    names = ", ".join(call.name for call in calls)
    summary = f"calls {names}" if names else "replied"
    if response.reason or response.status != "completed":
        summary += f", {response.reason or response.status}"
    return (
        f"{summary} ({response.usage.input_tokens} tokens in, {response.usage.output_tokens} out)"
    )


def _outline(settings: Settings) -> str:
    summary = f"{settings.model or 'no model'}, {settings.dialect} over {settings.route}"
    names = ", ".join(tool.name for tool in settings.tools)
    return f"{summary}; tools: {names}" if names else summary


def _earlier(item: Item) -> _Line:
    text = text_of(item)
    kind: Kind = "placeholder" if pairing.UNKNOWN_OUTCOME in text else "history"
    return kind, str(item.get("role") or item.get("type")), "", text


def _label(call: Call) -> str:
    return f"{call.name} [{call.request.id}]"


def _said(result: Result) -> str:
    pieces = [result.text, *("[image]" for _ in result.images), *map(_text_of_part, result.parts)]
    return "\n".join(filter(None, pieces))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
