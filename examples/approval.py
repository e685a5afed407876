"""One process pauses on a call that needs approval and exits. Another approves it, any time later.

With no arguments, this starts a simulated provider and runs both processes in turn.
"""

import subprocess
import sys
from tempfile import TemporaryDirectory

from turnfold import tool
from turnfold.blocking import open_session
from turnfold.testing import Call, Say, SimulatedProvider


@tool(needs_approval=True)
def refund(order: int) -> str:
    """Pay an order back."""
    print(f"refunding order {order}")
    return "refunded"


def ask(store: str, url: str) -> None:
    """Run the turn as far as the call."""
    with open_session("order-17", store=store, url=url, model="any", tools=[refund]) as session:
        reply = session.send("Refund order 17.")
        print(f"{reply.status}: {reply.pending[0].name} waits for {reply.pending[0].gate}")


def approve(store: str) -> None:
    """Approve what waits, and finish the turn. The log knows the model and the URL."""
    with open_session("order-17", store=store, tools=[refund]) as session:
        for call in session.pending:
            print(f"approving {call.name} {call.arguments}")
            session.approve(call.key)
        if reply := session.resume():
            print(f"{reply.status}: {reply.text}")


def main() -> None:
    """Play both parts, each in a process of its own."""
    script = [Call("refund", {"order": 17}), Say("Order 17 is refunded.")]
    with SimulatedProvider(script) as provider, TemporaryDirectory() as store:
        subprocess.run([sys.executable, __file__, "ask", store, provider.url], check=True)
        subprocess.run([sys.executable, __file__, "approve", store], check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["ask", store, url]:
            ask(store, url)
        case ["approve", store]:
            approve(store)
        case _:
            main()
