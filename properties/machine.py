"""A Hypothesis state machine over the pure engine. Subclass it to add invariants of your own."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from turnfold.engine.decisions import decide
from turnfold.engine.policy.calls import is_busy
from turnfold.engine.state import State
from turnfold.properties.laws import LOG_LAWS
from turnfold.properties.walks import Walk, next_facts, walks


class SessionMachine(RuleBasedStateMachine):
    """Feeds the engine one fact after another. `self.state` and `self.walk.log` are the result."""

    walk: Walk

    @property
    def state(self) -> State:
        """The session's state now."""
        return self.walk.state

    @initialize(walk=walks())
    def begin(self, walk: Walk) -> None:
        """Starts a log."""
        self.walk = walk

    @rule(data=st.data())
    def something_happens(self, data: st.DataObject) -> None:
        """Applies one fact, and the decisions that follow from it."""
        self.walk.take(data.draw(next_facts(self.state)))

    @invariant()
    def a_running_turn_is_never_stuck(self) -> None:
        """A running turn always waits for a tool or a timer, so something will move it on."""
        if self.state.turn.status == "running" and not self.state.connection.stopped:
            assert decide(self.state) or is_busy(self.state)

    @invariant()
    def a_chain_lives_only_on_an_open_socket(self) -> None:
        """With `store: false`, a response can be continued only on the socket that made it."""
        if self.state.conversation.chain:
            connection = self.state.connection
            assert (connection.status, connection.route) == ("open", "websocket")

    def teardown(self) -> None:
        """Checks every law on the finished log."""
        for law in LOG_LAWS if hasattr(self, "walk") else ():
            law(self.walk.log)
