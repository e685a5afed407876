"""A plain script: no async, no event loop. The socket drops once, and the turn finishes anyway."""

from turnfold import CallFinished, Discard, ResponseFinished, RetryPolicy
from turnfold.blocking import open_session
from turnfold.testing import Call, Drop, Say, SimulatedProvider


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


script = [Say("Hello."), Call("add", {"a": 2, "b": 3}), Drop("text"), Say("It is 5.")]
quickly = RetryPolicy(delays=(0.1,))

with (
    SimulatedProvider(script) as provider,
    open_session(model="any", url=provider.url, tools=[add], retry=quickly) as session,
):
    print(session.send("Hi").text)

    with session.stream("What is 2 + 3?") as updates:
        for update in updates:
            match update:
                case CallFinished(call) if call.result:
                    print(f"{call.name} returned {call.result.text}")
                case Discard():
                    print("the answer broke off")
                case ResponseFinished(response) if response.text:
                    print(response.text)
