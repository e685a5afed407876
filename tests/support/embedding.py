"""What the tests of `turnfold.embed` share."""

import json
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context

import pytest

from turnfold import RetryPolicy, embed
from turnfold.testing import Answer, Call, Say

QUICK = RetryPolicy(max_retries=2, delays=(0,))


def needs(*modules):
    """Imports libraries that the `test` extra lacks, or skips."""
    for module in modules:
        pytest.importorskip(module, reason=f"needs {module}: pip install --group frameworks")


def charging(steps, *, parallel=1):
    """A script that charges 1 cent, then 2, and so on, and ends by listing the results."""

    def script(request):
        step = len(request.results) // parallel
        if step < steps:
            return Answer(*[Call("charge", {"cents": step + 1})] * parallel)
        return Say(" ".join(sorted(result.output for result in request.results)) or "Done.")

    return script


class Crash(BaseException):
    """Ends a program as a kill would: no framework catches it, and no result is logged."""


class Till:
    """Has a guarded tool, whose receipts differ each time, and that can crash after its effect."""

    def __init__(self, *, crash_at=None, **options):
        self.charged = []

        @embed.once(**options)
        def charge(cents: int) -> str:
            self.charged.append(cents)
            if len(self.charged) == crash_at:
                raise Crash
            return f"receipt-{len(self.charged)}"

        self.charge = charge


def ask(provider, client, *history, **fields):
    """Posts a Chat Completions request, and returns the model's message."""
    messages = [{"role": "user", "content": m} if isinstance(m, str) else m for m in history]
    body = {"model": "m", "messages": messages, **fields}
    response = client.post(provider.url_for("chat"), json=body)
    return response.raise_for_status().json()["choices"][0]["message"]


def agent(provider, client, *tools, prompt="Go", each=map):
    """A bare tool loop. `each` maps over one response's calls."""
    history, by_name = [prompt], {tool.__name__: tool for tool in tools}
    offered = [{"type": "function", "function": {"name": name}} for name in by_name]

    def answer(call):
        result = by_name[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
        return {"role": "tool", "tool_call_id": call["id"], "content": str(result)}

    while calls := (said := ask(provider, client, *history, tools=offered)).get("tool_calls"):
        history += [said, *each(answer, calls)]
    return said["content"]


def in_threads(function, values):
    """Maps in threads that share the caller's context, and gives results as they finish."""
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(copy_context().run, function, value) for value in values]
        return [future.result() for future in as_completed(futures)]
