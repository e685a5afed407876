"""The model and its tools. Without PROVIDER_URL, a script stands in for the model."""

import os
from typing import Any

import anyio

from turnfold import current_call, tool
from turnfold.testing import Call, Request, Say, SimulatedProvider

INTRODUCTION = (
    "I am a script that stands in for a model, and I talk slowly so that you can try things. "
    "Reload this page, or open it in a second tab: the answer goes on. Press Stop: it ends, and "
    "what I have said stays. Kill the server and start it again: I take this back and begin anew. "
    "Then ask me where your order is, or for a refund."
)


async def find_order(order: int) -> str:
    """Look up where an order is."""
    current_call().report_progress("Asking the warehouse…")
    await anyio.sleep(1)
    return f"Order {order} left the warehouse on Monday."


@tool(needs_approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


def script(request: Request) -> Call | Say:
    """Plays the model."""
    said = request.user_texts[-1].lower()
    if request.results_since_user:
        result = request.results[-1].output
        return Say("All right, I have left it as it is." if "Error" in result else result)
    if "refund" in said:
        return Call("refund", {"order": 17}, reasoning="A refund needs the user's approval.")
    if "order" in said:
        return Call("find_order", {"order": 17})
    return Say(INTRODUCTION, deltas=100)


def options() -> dict[str, Any]:
    """Returns the keywords that every session is opened with."""
    shop = {"instructions": "You help a shop's customers.", "tools": [find_order, refund]}
    if url := os.environ.get("PROVIDER_URL"):
        model, key = os.environ["MODEL"], os.environ.get("API_KEY")
        return shop | {"url": url, "model": model, "api_key": key}
    provider = SimulatedProvider(script, pace=0.08)
    return shop | {"transport": provider.transport(), "model": "simulated"}
