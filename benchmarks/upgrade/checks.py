"""What must hold of a session that an earlier release stored."""

from contextlib import suppress

import trio
import trio.testing

from benchmarks.upgrade.release import conversation, describe
from turnfold import Tool, TurnFailed, current_call, external_tool, open_session, replay, tool
from turnfold.engine import events
from turnfold.engine.inspection.moments import moments
from turnfold.testing import SimulatedProvider


def check(store, session, expected):
    """Checks that it reads as it did, before and after pruning, and that it can go on."""
    log = list(replay.read_log(store, session))
    found = describe(log)
    pairs = enumerate(zip(found["each"], expected["each"], strict=True), 1)
    differing = [seq for seq, (new, old) in pairs if new != old]
    assert not differing, f"{session} differs from event {differing[0]}"
    assert found == expected, f"{session} gives another request"
    assert (divergence := replay.verify(log)) is None, f"{session}: {divergence}"
    for moment in moments(log):
        if isinstance(moment.event, (events.RequestSent, events.SteerSent)):
            moment.sent()  # which checks its digest
    timeline = list(replay.timeline(log))

    if len(log) % 2:  # the others go on beside the release's snapshots
        replay.prune(store, session)
        short = list(replay.read_log(store, session))
        assert conversation(replay.state_at(short)) == expected["last"], f"{session}, pruned"
        assert list(replay.timeline(short)) == timeline, f"{session}, pruned"

    trio.run(_go_on, store, session, log, clock=trio.testing.MockClock(autojump_threshold=0.5))
    assert (divergence := replay.verify(replay.read_log(store, session))) is None, divergence


async def _go_on(store, session, log):
    state, ran = replay.state_at(log), []

    async def work(**_):
        ran.append(current_call())

    def like(spec) -> Tool:
        if spec.gate == "result":
            return external_tool(spec.name)
        return tool(
            work, name=spec.name, idempotent=spec.idempotent, needs_approval=spec.gate == "approval"
        )

    dialect, tools = state.settings.dialect, list(map(like, state.settings.tools))
    unknown = {call.name for call in state.conversation.calls} - {each.name for each in tools}
    tools += (tool(work, name=name) for name in unknown if name.isidentifier())  # imported calls
    options = {"transport": SimulatedProvider().transport(dialect), "dialect": dialect}
    async with open_session(session, store=store, model="m", tools=tools, **options) as opened:
        assert (opened.state.history, opened.state.usage) == (state.history, state.usage)
        with suppress(TurnFailed):
            await opened.resume(run_open_calls=True)
        while opened.pending:
            for call in opened.pending:
                await opened.deny(call.key)
            await opened.resume()
        assert (await opened.send("Go on.")).status == "completed"

    started = set()
    for event in log:
        if isinstance(event, events.ToolStarted):
            started.add(event.key)
        elif isinstance(event, events.ToolStopped) and not event.began:
            started.discard(event.key)
    again = [c for c in ran if c.key in started and not state.settings.tool(c.name).idempotent]
    assert not again, f"{session} ran {again} a second time"
