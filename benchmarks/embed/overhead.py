"""What the embed clients add to a request, beside what the LiteLLM proxy adds.

    python -m benchmarks.embed.overhead [ROUNDS] [--litellm PATH_OF_ITS_COMMAND]

The openai SDK holds conversations of 20 turns as the usual agent, over Chat Completions, with a
server on loopback that answers at once, in 20 deltas or whole. Each round has one conversation for
each way, so that all meet the same noise. A way's figure is its median request, less that of the
bare SDK. Opening and closing a run count, spread over its requests.
"""

import argparse
import asyncio
import json
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from statistics import median
from typing import Any

import httpx2
from openai import AsyncOpenAI, OpenAI

from benchmarks.agent import INSTRUCTIONS, TOOL_SCHEMAS
from benchmarks.script import KEY, MODEL, Script
from turnfold import embed
from turnfold.stores import open_store

SCRIPT, TURNS = Script(deltas=20), 20
TOOLS = [
    {"type": "function", "function": {k: value for k, value in tool.items() if k != "type"}}
    for tool in TOOL_SCHEMAS
]
Block = Callable[[], AbstractContextManager[None]]


async def converse(api: OpenAI | AsyncOpenAI, block: Block, *, stream: bool) -> list[float]:
    """Returns the seconds of each request of one conversation."""
    messages: list[Any] = [{"role": "system", "content": INSTRUCTIONS}]
    request: dict[str, Any] = {"model": MODEL, "messages": messages, "stream": stream}
    seconds, began = [], time.perf_counter()
    with block():
        for turn in range(TURNS):
            messages.append({"role": "user", "content": SCRIPT.prompt(turn)})
            asked = time.perf_counter()
            answer: Any = api.chat.completions.create(**request, extra_body={"tools": TOOLS})
            if isinstance(api, AsyncOpenAI):
                answer = await answer
                answer = [chunk async for chunk in answer] if stream else answer
            if stream:
                text = "".join(c.delta.content or "" for chunk in answer for c in chunk.choices)
            else:
                text = answer.choices[0].message.content
            seconds.append(time.perf_counter() - asked)
            assert text == SCRIPT.text(), text
            messages.append({"role": "assistant", "content": text})
    around = (time.perf_counter() - began - sum(seconds)) / TURNS
    return [each + around for each in seconds]


@contextmanager
def running(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server until the block ends."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def litellm(command: str, upstream: str, key: str, folder: Path) -> Iterator[str]:
    """Gives the address of a LiteLLM proxy in front of `upstream`, with no logging or database."""
    route = {"model": f"openai/{MODEL}", "api_base": upstream, "api_key": KEY}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": route}],
        "litellm_settings": {"telemetry": False},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    local = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS")
    environment = {f"LITELLM_LOCAL_{name}": "True" for name in (*local, "POLICY_TEMPLATES")}
    environment |= {"LITELLM_MASTER_KEY": key, "HF_HUB_OFFLINE": "1", "HOME": str(folder)}
    environment["PATH"] = "/usr/bin:/bin"
    arguments = ["--host", "127.0.0.1", "--port", port, "--config", str(folder / "litellm.yaml")]
    said = folder / "litellm.log"
    with (
        said.open("w") as log,
        running([command, *arguments], env=environment, stdout=log, stderr=log) as process,
    ):
        while True:
            assert process.poll() is None, f"LiteLLM did not start:\n{said.read_text()[-2000:]}"
            with suppress(httpx2.ConnectError):
                httpx2.get(f"http://127.0.0.1:{port}/health/liveliness", timeout=None)
                break
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"


async def measure(rounds: int, url: str, proxy: str | None, key: str, folder: Path) -> None:
    """Prints a table of the milliseconds that each way adds."""

    def logged_in(location: str) -> Block:
        store = open_store(folder / location)
        return lambda: embed.run(secrets.token_hex(8), store=store)

    blocks = {"No run": nullcontext, "JSONL": logged_in("runs"), "SQLite": logged_in("runs.db")}
    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for kind, sdk, client in (
        ("Blocking", OpenAI, embed.Client),
        ("Async", AsyncOpenAI, embed.AsyncClient),
    ):
        ours = sdk(base_url=url, api_key=key, http_client=client())
        ways = {"bare": (sdk(base_url=url, api_key=key), nullcontext)}
        ways |= {name: (ours, block) for name, block in blocks.items()}
        ways |= {"LiteLLM": (sdk(base_url=proxy, api_key=key), nullcontext)} if proxy else {}
        for stream in (False, True):
            row = seconds[f"{kind}, {'streamed' if stream else 'whole'}"]
            for number in range(rounds + 1):
                for name, (api, block) in ways.items():
                    timed = await converse(api, block, stream=stream)
                    row[name] += timed if number else ()  # the first round warms up
    names = [name for name in row if name != "bare"]
    print(f"| Added, in ms | {' | '.join(names)} |\n|---|{'---:|' * len(names)}")
    for label, row in seconds.items():
        added = (1000 * (median(row[name]) - median(row["bare"])) for name in names)
        print(f"| {label} | {' | '.join(f'{each:.2f}' for each in added)} |")


def main() -> None:
    """Starts the servers, and measures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int, nargs="?", default=25)
    parser.add_argument("--litellm", help="its command, as `.ci/servers install` makes one")
    options, key = parser.parse_args(), f"sk-{secrets.token_hex()}"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        server = stack.enter_context(running([sys.executable, "-m", "benchmarks.server"], **pipes))
        url = SCRIPT.url("http", int(server.stdout.readline()))
        proxy = options.litellm and stack.enter_context(litellm(options.litellm, url, key, folder))
        asyncio.run(measure(options.rounds, url, proxy, key, folder))


if __name__ == "__main__":
    main()
