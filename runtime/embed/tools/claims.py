"""One invocation of a guarded tool, as the background loop sees it."""

from collections.abc import Sequence

from turnfold.driver.logs import logger
from turnfold.embed.runs import Offer, Run
from turnfold.embed.sessions import EmbeddedSession
from turnfold.engine.errors import UsageError
from turnfold.engine.events import CallClaimed, ToolFinished, ToolProgressed, ToolStopped
from turnfold.engine.pairing import UNKNOWN_OUTCOME
from turnfold.engine.results import Result
from turnfold.engine.state import Call
from turnfold.transports.replay import ReplayMismatch


class Claim:
    """Asks a call's session whether the tool may run, and reports how it ended."""

    def __init__(self, run: Run, *, idempotent: bool, blocks: bool) -> None:
        self._run, self._idempotent, self._blocks = run, idempotent, blocks
        self._running: tuple[EmbeddedSession, Offer] | None = None
        self.began = False
        self.result: Result | None = None

    async def make(self, name: str, offers: Sequence[Offer]) -> Result | Offer:
        """Claims the first call still on offer. Returns it once it may run, or else its result."""
        run = self._run
        run.check()
        if (offer := next((each for each in offers if each in run.offers), None)) is None:
            raise run.fail(UsageError(_untied(name)))
        run.withdraw(offer)
        session, call = run.sessions.get(offer.session_id), offer.call
        if session and (is_open := session.state.conversation.calls.get(call.key)):
            call = is_open if is_open.result else await self._ask(session, offer)
            if self._running:
                return offer
        elif call.status == "pending" and not call.result:
            raise run.fail(ReplayMismatch(f"the log has no result for this call of {name!r}"))
        if call.result is None or (call.result.is_error and not call.result.parts):
            logger.warning("a call of %r was cut off before, so its outcome is unknown", name)
            return Result(call.result.text if call.result else UNKNOWN_OUTCOME)
        run.offer_again(offer, call.result)
        return call.result

    async def _ask(self, session: EmbeddedSession, offer: Offer) -> Call:
        """Returns the call once it is started, or has a placeholder, and that is stored."""
        session.submit(CallClaimed(offer.call.key, self._idempotent))
        call = session.state.conversation.calls.get(offer.call.key)
        assert call
        if call.executing:
            self._running = session, offer
            if self._blocks:
                session.in_threads.add(call.key)
        await session.commit()
        return call

    def report_progress(self, text: str) -> None:
        """Logs how the tool is getting on. Any thread may call this."""
        if running := self._running:
            progress = ToolProgressed(running[1].call.key, str(text))
            self._run.loop.post(lambda: running[0].submit(progress))

    async def finish(self) -> None:
        """Logs the tool's `result`, and waits until it is stored."""
        assert self._running
        session, _ = self._running
        self._report()
        await session.flush()

    def leave(self) -> None:
        """Has the outcome logged even if the host has stopped waiting. Any thread may call this."""
        if self._running or not self.began:
            self._run.loop.post(self._report)

    def _report(self) -> None:
        if self._running:
            (session, offer), self._running = self._running, None
            key, result = offer.call.key, self.result
            if result:
                self._run.offer_again(offer, result)
            session.submit(ToolFinished(key, result) if result else ToolStopped(key, self.began))
            session.in_threads.discard(key)


def _untied(name: str) -> str:
    return (
        f"{name!r} was not run, because the model has made no open call of that name with these "
        "arguments. Its model must use an embed client inside this run. If the model knows the "
        "tool by another name, give embed.once(name=...)"
    )
