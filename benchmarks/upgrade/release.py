"""Writes and describes logs. It runs under the earlier release, and `describe` under today's too.

python release.py write STORE COUNT SEED    writes logs, and prints what each should open to
python release.py open STORE                prints the error with which each session is refused
"""

import json
import random
import sys
from contextlib import closing
from zlib import crc32

from attrs import evolve
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from turnfold import TurnfoldError, engine, replay, testing
from turnfold.properties import fault_schedules, logs, simulate
from turnfold.stores import Snapshot, open_store

_FUNCTION = {"name": "charge", "arguments": '{"seconds":0}'}
_CHAT_CALL = {"tool_calls": [{"index": 0, "id": "c", "function": _FUNCTION}]}
_ITEM = {"type": "function_call", "call_id": "c", **_FUNCTION}
_BLOCK = {"type": "tool_use", "id": "c", "name": "charge", "input": {"seconds": 0}}
_ERRORS = [
    {"type": "error", "error": error}
    for error in (
        {"code": "no_capacity", "message": "Please retry in 2s."},
        {"status": 400, "message": "messages.2.content: the image is not valid"},
        {"status": 400, "message": "No tool output found for function call c."},
        {"status": 400, "code": "content_filter", "message": "Filtered."},
        {"status": 413, "message": "Too large."},
    )
]


def odd_responses(dialect):
    """Returns streams that a later release may well read differently."""
    if dialect == "chat":
        chunk = {"choices": [{"delta": _CHAT_CALL}]}
        words = ("abort", "network_error", None, "tool_calls")
        endings = [{"choices": [{"delta": {}, "finish_reason": word}]} for word in words]
        streams = [[*[chunk] * n, ending, "[DONE]"] for ending in endings for n in (1, 2)]
    elif dialect == "anthropic":
        start = {"type": "message_start", "message": {"id": "m", "content": [_BLOCK]}}
        words = ("refusal", "server_timeout", "compaction", None)
        endings = [{"type": "message_delta", "delta": {"stop_reason": word}} for word in words]
        streams = [[start, ending, {"type": "message_stop"}] for ending in endings]
    else:
        aside = {"type": "message", "role": "assistant", "phase": "commentary", "content": "Hm."}
        responses = [
            {"output": [_ITEM, _ITEM]},
            {"output": [aside]},
            {"output": [_ITEM], "status": "queued"},
        ]
        streams = [[{"type": "response.completed", "response": each}] for each in responses]
    return [testing.Frames(stream) for stream in [*streams, *([error] for error in _ERRORS)]]


@st.composite
def simulated_logs(draw):
    """Draws the log of a simulation in which some responses are odd."""
    schedule = draw(fault_schedules())
    odd = st.sampled_from(odd_responses(schedule.dialect))
    steps = tuple(draw(st.one_of(st.just(step), st.just(step), odd)) for step in schedule.steps)
    try:
        return simulate(evolve(schedule, steps=steps))
    except AssertionError:  # the release does not survive them all
        return simulate(schedule)


def conversation(state):
    """Returns what a state says of the conversation, in terms that every release has."""
    turn, usage = state.turn, state.usage
    calls = [
        (c.key, c.request.id, c.name, c.arguments, c.status, c.gate, c.approved, repr(c.result))
        for c in state.conversation.calls
    ]
    described = {
        "history": list(state.history.texts),
        "usage": [
            usage.input_tokens,
            usage.output_tokens,
            usage.cached_tokens,
            usage.reasoning_tokens,
        ],
        "calls": calls,
        "inbox": [entry.items for entry in state.conversation.inbox],
        "turn": [turn.number, turn.status, turn.steps, turn.reply_due, str(turn.failure)],
        "reply": turn.response and [turn.response.text, turn.response.status],
    }
    return json.loads(json.dumps(described))


def describe(log):
    """Returns the last conversation, a checksum of each earlier one, and the last request."""
    state, checksums = engine.State(), []
    for event in log:
        state = engine.reduce(state, event)
        checksums.append(crc32(json.dumps(conversation(state)).encode()))
    sent = any(isinstance(event, engine.events.RequestSent) for event in log)
    request = replay.request_at(log) if sent else None
    return {"last": conversation(state), "each": checksums, "request": request}


def write(store, count, first_seed):
    from turnfold.engine import snapshots

    chance, sessions = random.Random(first_seed), []

    @seed(first_seed)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 3).flatmap(lambda roll: simulated_logs() if roll else logs(80)))
    def add(log):
        end = chance.choice([len(log), chance.randint(2, len(log))])
        records = [engine.encode(event) for event in log[:end]]
        log, split = list(map(engine.decode, records)), chance.randint(1, end)
        sessions.append(session := f"s{len(sessions)}")
        with closing(store.open(session)) as writer:
            writer.append(1, records[:split], sync=False)
            if chance.random() < 0.5:
                writer.save_snapshot(Snapshot(split, snapshots.freeze(engine.fold(log[:split]))))
            writer.append(split + 1, records[split:], sync=False)
        print(json.dumps([session, describe(log)]))

    add()


def refusals(store):
    for session in store.sessions():
        try:
            replay.state_at(replay.read_log(store, session))
            print("opened")
        except TurnfoldError as error:
            print(type(error).__name__)


if __name__ == "__main__":
    with closing(open_store(sys.argv[2])) as opened:
        if sys.argv[1] == "write":
            write(opened, int(sys.argv[3]), int(sys.argv[4]))
        else:
            refusals(opened)
