"""Parents, warm-up, steering and given frames."""

import json

import pytest

from support.client import GO, Client, body_for, kinds, post
from support.recordings import recordings
from turnfold.testing import Answer, Call, Error, Frames, Hold, Say, SimulatedProvider

pytestmark = pytest.mark.trio


def output_for(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": "ok"}


async def test_a_parent_lives_on_its_socket_unless_stored(rig_for):
    rig = rig_for()
    async with rig.socket() as client:
        stored = (await client.ask(store=True))["response"]["id"]
        unstored = (await client.ask())["response"]["id"]
    async with rig.socket() as client:
        assert (await client.ask(previous_response_id=unstored))["type"] == "error"
        await client.ask(previous_response_id=stored)
    assert rig.provider.requests[-1].user_texts == ["Go", "Go"]


async def test_forks_are_judged_apart(rig_for):
    rig = rig_for([Call("add", id="c"), Say("One"), Say("Two")])
    async with rig.socket() as client:
        parent = (await client.ask(stream_id="main"))["response"]["id"]
        fork = {"previous_response_id": parent, "stream_id": "fork"}
        assert (await client.ask(output_for("c"), **fork))["stream_id"] == "fork"
        refused = await client.ask(GO, **fork)
        assert refused["error"]["message"] == "No tool output found for function call c."
        assert (await client.ask(output_for("c"), **fork))["type"] == "response.completed"
        assert (await client.ask(stream_id="a b"))["error"]["code"] == "invalid_stream_id"


async def test_warm_up_takes_no_step_and_can_be_chained(rig_for):
    rig = rig_for([Say("Hi")])
    async with rig.socket() as client:
        warm = (await client.ask(generate=False))["response"]
        answer = (await client.ask(previous_response_id=warm["id"]))["response"]
    assert (len(warm["output"]), len(answer["output"])) == (0, 1)
    assert [len(request.history) for request in rig.provider.requests] == [1, 2]


async def steer(client, hold, **fields):
    await client.create(**fields)
    target = (await client.read({"response.created"}))[-1]["response"]["id"]
    await client.send(type="response.steer", previous_response_id=target, input="Faster")
    reply = (await client.read({"response.steer.accepted", "response.steer.failed"}))[-1]
    hold.release()
    return target, reply


@pytest.mark.parametrize(
    ("steering", "details", "items"),
    [("finish", None, 2), ("interrupt", {"reason": "steered"}, 1)],
)
async def test_steering_starts_a_successor(rig_for, steering, details, items):
    rig = rig_for([hold := Hold(), Answer(Say("One"), Say("Two")), Say("Fast")], steering=steering)
    async with rig.socket() as client:
        target, _ = await steer(client, hold)
        first, second = [(await client.read())[-1]["response"] for _ in range(2)]
        assert (first["incomplete_details"], len(first["output"])) == (details, items)
        assert second["previous_response_id"] == target
        await client.ask(previous_response_id=second["id"])
    assert [request.automatic for request in rig.provider.requests] == [False, True, False]
    assert rig.provider.requests[-1].user_texts == ["Go", "Faster", "Go"]


async def test_steering_waits_for_tool_results(rig_for):
    rig = rig_for([hold := Hold("call"), Call("add", id="c"), Say("Done")])
    async with rig.socket() as client:
        target, _ = await steer(client, hold)
        events = await client.read({"response.steer.pending"})
        assert kinds(events[-2:]) == ["completed", "steer.pending"]
        assert events[-1]["required_input"][0]["call_id"] == "c"
        await client.ask(output_for("c"), previous_response_id=target)
    assert rig.provider.requests[-1].new_items == [{**GO, "content": "Faster"}, output_for("c")]


async def test_steering_comes_back_when_the_successor_fails(rig_for):
    async with rig_for(faults=[hold := Hold(), Error()]).socket() as client:
        _, accepted = await steer(client, hold)
        events = await client.read({"response.steer.failed"})
    assert kinds(events[-3:]) == ["completed", "error", "steer.failed"]
    assert events[-1]["steer"] == {**accepted["steer"], "input": "Faster"}


@pytest.mark.parametrize(
    ("steering", "fields"),
    [("unsupported", {}), ("finish", {"context_management": [{"type": "compaction"}]})],
)
async def test_steering_can_be_unsupported(rig_for, steering, fields):
    async with rig_for(faults=[hold := Hold()], steering=steering).socket() as client:
        _, reply = await steer(client, hold, **fields)
    assert reply["error"]["code"] == "steering_not_supported"


async def test_given_frames_can_be_chained(rig_for):
    call = {"type": "function_call", "call_id": "c", "name": "add", "arguments": "{}"}
    frames = [
        {"type": "response.output_item.done", "item": call},
        {"type": "response.completed", "response": {"id": "mine"}},
    ]
    rig = rig_for([Frames(frames), Say("Done")])
    async with rig.socket() as client:
        await client.create()
        assert await client.read() == frames
        await client.ask(output_for("c"), previous_response_id="mine")
    assert rig.provider.requests[-1].history == [GO, call, output_for("c")]
    assert not rig.provider.rejections


async def test_ids_do_not_clash_with_those_of_an_earlier_provider():
    history = []
    for _ in range(3):
        async with SimulatedProvider().transport().connect() as link:
            history += [GO, *(await Client(link).ask(*history, GO))["response"]["output"]]
    assert len({item["id"] for item in history[1::2]}) == 3


@pytest.mark.parametrize("path", recordings("streams/*/*.jsonl"))
async def test_a_recording_is_served_unchanged(path):
    dialect, lines = path.parent.name, path.read_text().rstrip("\n").split("\n")
    transport = SimulatedProvider([Frames(lines)]).transport(dialect, "http")
    events, _ = await post(transport, body_for(dialect))
    assert events == [*map(json.loads, lines), *[{"raw": "[DONE]"}] * (dialect == "chat")]
