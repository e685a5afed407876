"""Real providers' streams and tool loops, served again as server-sent events."""

import json

import pytest

from support.expected import arguments, expected, read_lines, sealed
from support.recordings import recordings
from support.trials import Trial
from turnfold import (
    CallFinished,
    ReasoningDelta,
    ResponseFinished,
    TextDelta,
    current_call,
    tool,
)
from turnfold.engine import events
from turnfold.properties.validity import violations
from turnfold.testing import Frames, Say, SimulatedProvider

pytestmark = pytest.mark.anyio


def tools_for(answers, ran):
    def run(**given):
        call = current_call()
        ran.append((call.request.id, call.name, given))
        return "ok"

    names = {name for answer in answers for _, name, _ in answer.calls}
    return [tool(run, name=name, parameters={"type": "object"}) for name in sorted(names)]


def fields_for(answers):
    """xAI and DeepSeek take back reasoning in the clear. The simulation does if it is stored."""
    items = [item for answer in answers for item in answer.items or ()]
    in_clear = any(item.get("type") == "reasoning" and not sealed(item) for item in items)
    return {"store": True} if in_clear else {}


def served(frames):
    """DeepSeek's item ids lack the prefixes that OpenAI, and so the simulation, insists on."""
    text = json.dumps(frames)
    for frame in frames:
        if frame.get("type") == "response.output_item.done":
            item = frame["item"]
            prefix = {"function_call": "fc", "message": "msg", "reasoning": "rs"}.get(item["type"])
            if prefix and not item.get("id", prefix).startswith(prefix):
                text = text.replace(f'id": "{item["id"]}"', f'id": "{prefix}_{item["id"]}"')
    return Frames(json.loads(text))


def joined(updates, kind):
    return "".join(update.text for update in updates if isinstance(update, kind))


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("path", recordings("streams/*/*.jsonl"))
async def test_stream(path, anyio_backend):
    dialect, frames, ran = path.parent.name, read_lines(path), []
    want = expected(dialect, frames)
    with SimulatedProvider([served(frames), Say("Thanks.")]) as provider:
        trial = Trial(provider, dialect)
        if want.ending == "failed":  # Groq's `tool_use_failed`, which is retried
            assert (await trial.run()).text == "Thanks."
            [failed] = trial.logged(events.AttemptFailed)
            assert failed.failure.message == frames[-1]["error"]["message"]
            return
        await trial.run(tools=tools_for([want], ran), fields=fields_for([want]))

    end = [type(update) for update in trial.updates].index(ResponseFinished)
    response = trial.updates[end].response
    assert (response.text, response.status) == (want.text, want.ending)
    assert joined(trial.updates[:end], TextDelta) == want.text
    assert joined(trial.updates[:end], ReasoningDelta).split() == want.reasoning.split()
    calls = [update.call for update in trial.updates if isinstance(update, CallFinished)]
    asked = [(call.request.id, call.name, arguments(call.arguments)) for call in calls]
    if want.ending == "incomplete":
        assert ran == []
    elif want.calls:
        assert sorted(asked, key=str) == sorted(ran, key=str) == sorted(want.calls, key=str)
    assert not provider.rejections


def seals_in(dialect, frames):
    if dialect != "chat":
        return sealed(expected(dialect, frames).items)
    deltas = [choice["delta"] for frame in frames for choice in frame.get("choices", ())]
    return sealed(deltas)


@pytest.mark.parametrize("path", recordings("exchanges/*/*.json"))
async def test_exchange(path):
    dialect, ran = path.parent.name, []
    streams = [step["events"] for step in json.loads(path.read_text(encoding="utf-8"))]
    answers = [expected(dialect, frames) for frames in streams]
    with SimulatedProvider([*map(served, streams), Say("Bye.")]) as provider:
        trial = Trial(provider, dialect)
        async with trial.open(tools=tools_for(answers, ran), fields=fields_for(answers)) as session:
            while len(provider.requests) <= len(streams):
                await session.send("Go on")

    assert not provider.rejections
    wanted = [call for answer in answers for call in answer.calls]
    assert sorted(ran, key=str) == sorted(wanted, key=str)
    for number, request in enumerate(provider.requests):
        assert violations(request.history, dialect) == []
        seals = {seal for frames in streams[:number] for seal in seals_in(dialect, frames)}
        assert sealed(request.history) == seals
        assert len(request.results) == sum(len(answer.calls) for answer in answers[:number])
    if dialect == "chat":  # DeepSeek refuses a call that comes back without its reasoning
        sent = {message.get("reasoning_content") for message in provider.requests[-1].history}
        for frames, answer in zip(streams, answers, strict=True):
            if answer.calls and answer.reasoning and "reasoning_content" in json.dumps(frames):
                assert answer.reasoning in sent
