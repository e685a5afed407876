import json
from itertools import count

import pytest
from hypothesis import Phase, given, settings
from openai import AsyncOpenAI

from turnfold import RetryPolicy, embed, properties, testing
from turnfold.properties import (
    CrashAfterTool,
    Schedule,
    fault_schedules,
    happens_once,
    program_schedules,
    simulate_program,
)
from turnfold.testing import Answer, Call, Error, Say

NAMES = {name: getattr(module, name) for module in (properties, testing) for name in module.__all__}


def quick(examples):
    phases = [Phase.generate, Phase.shrink]
    return settings(max_examples=examples, derandomize=True, deadline=None, phases=phases)


def steps_for(name):
    first, second, third = (Call(name, {"parcel": n}) for n in range(3))
    return (Answer(first, second), third, Say("All are on their way."))


async def post(parcel: int) -> str:
    happens_once(f"posting {parcel}")
    return "posted"


def agent(function, prompt=lambda: "Post the parcels", **options):
    """Returns a program on the openai SDK, which streams."""

    async def program(base_url, store):
        http = embed.AsyncClient(retry=RetryPolicy(delays=[0]))
        items = [{"role": "user", "content": prompt()}]
        async with (
            AsyncOpenAI(base_url=base_url, api_key="test", http_client=http) as client,
            embed.run("parcels", store=store, patience=0, **options),
        ):
            while True:
                stream = await client.responses.create(model="m", input=items, stream=True)
                response = [event async for event in stream][-1].response
                if response.status != "completed":
                    raise RuntimeError(response.error)
                items += response.output
                if not (
                    calls := [item for item in response.output if item.type == "function_call"]
                ):
                    return response.output_text
                for call in calls:
                    output = await function(**json.loads(call.arguments))
                    items += [
                        {"type": "function_call_output", "call_id": call.call_id, "output": output}
                    ]

    return program


SOUND = agent(embed.once(post, name="guarded_post"))


@quick(15)
@given(program_schedules(steps_for("guarded_post")))
def test_a_sound_program_survives_any_schedule(schedule):
    assert simulate_program(SOUND, schedule) == "All are on their way."


def test_a_program_is_started_again_after_a_fault_that_ends_it():
    schedule = Schedule(steps=steps_for("guarded_post"), faults=(None, Error("insufficient_quota")))
    assert simulate_program(SOUND, schedule) == "All are on their way."


def test_a_failure_gives_a_shrunk_schedule_that_can_be_pasted():
    program = agent(embed.once(post, name="careless_post", idempotent=True))
    steps = (Call("careless_post", {"parcel": 1}),)

    @quick(25)
    @given(program_schedules(steps))
    def check(schedule):
        simulate_program(program, schedule)

    with pytest.raises(AssertionError, match="'posting 1' happened 2 times") as raised:
        check()
    pasted = eval(raised.value.__notes__[0], NAMES)
    assert pasted == Schedule(steps=steps, disk=(CrashAfterTool(),))
    with pytest.raises(AssertionError, match="'posting 1' happened 2 times"):
        simulate_program(program, pasted)


@quick(40)
@given(fault_schedules())
def test_any_schedule_can_be_pasted(schedule):
    assert eval(repr(schedule), NAMES) == schedule


async def broken(parcel: int) -> str:
    raise KeyError("no such parcel")


def forgiving(function):
    async def call(**arguments):
        try:
            return await function(**arguments)
        except KeyError as error:
            return repr(error)

    return call


BUGS = {
    "no guard": (agent(post), "bare_post", "would run a second time"),
    "not repeatable": (agent(post, repeatable=["bare_post"]), "bare_post", "happened 2 times"),
    "a prompt that differs": (
        agent(embed.once(post, name="guarded_post"), map(str, count()).__next__),
        "guarded_post",
        "cannot run again: ReplayMismatch",
    ),
    "a tool that only raises": (agent(forgiving(embed.once(broken))), "broken", "only ever raised"),
    "a plain bug": (agent(broken), "bare_post", "failed, with no fault: KeyError"),
    "no run": (lambda base_url, store: None, "bare_post", "never gave the store"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_is_caught(bug):
    program, name, message = BUGS[bug]
    with pytest.raises(AssertionError, match=message):
        simulate_program(program, Schedule(steps=steps_for(name)))
