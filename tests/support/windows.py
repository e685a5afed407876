"""A provider with a context window, and an agent that outgrows it."""

import json

from turnfold.testing import Call, Error, Rule, Say


def tokens_of(request):
    return len(json.dumps([request.history, request.body.get("tools")])) // 4


def window_of(tokens, message="prompt is too long"):
    """Returns the rule that refuses a request of more tokens than these."""
    overflow = Error("context_length_exceeded", message=message)
    return Rule(overflow, when=lambda request: tokens_of(request) > tokens)


def asks_for_summary(request):
    return "about to be replaced by your summary" in "".join(request.user_texts[-1:])


class Worker:
    """A model that calls `read` with 1, 2 and so on, up to `steps`. It goes by what it sees."""

    def __init__(self, steps, result=lambda n: "line\n" * 200, reasoning=None):
        self.steps, self.result, self.reasoning = steps, result, reasoning
        self.ran, self.summaries, self.largest = [], 0, 0

    async def read(self, n: int) -> str:
        """Read part n."""
        self.ran.append(n)
        return f"{n}: {self.result(n)}"

    def __call__(self, request):
        self.largest = max(self.largest, tokens_of(request))
        if asks_for_summary(request):
            self.summaries += 1
            return Say(f"Summary {self.summaries}.")
        done = int(request.results[-1].output.partition(":")[0]) if request.results else 0
        if done < self.steps:
            return Call("read", {"n": done + 1}, reasoning=self.reasoning)
        return Say("All read.")
