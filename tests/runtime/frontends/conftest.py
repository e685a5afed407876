"""Each protocol's official client, in a node process."""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from turnfold.frontends import ag_ui, ai_sdk

CLIENTS = Path(__file__).parent / "clients"


@pytest.fixture(scope="session")
def node():
    if not shutil.which("node") or not (CLIENTS / "node_modules").exists():
        pytest.skip("needs node, and `npm ci` in tests/runtime/frontends/clients")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["node", "clients.js"], cwd=CLIENTS, **pipes) as process:

        def ask(**action):
            print(json.dumps(action), file=process.stdin, flush=True)
            seen = json.loads(process.stdout.readline())
            assert seen["warnings"] == []
            return seen

        yield ask


class Client:
    """What a browser holds. `shown` has it in words that are the same for both protocols."""

    def __init__(self, node, messages=()):
        self.node, self.messages = node, list(messages)
        self.name = self.protocol.__name__.rpartition(".")[2]
        self.number = node(do="open", protocol=self.name, messages=self.messages)["client"]

    def another(self, messages=()):
        return type(self)(self.node, messages)

    def act(self, do, body, **fields):
        headers = self.protocol.HEADERS
        seen = self.node(do=do, client=self.number, body=body, headers=headers, **fields)
        self.messages, self.notices, self.to_run = seen["messages"], seen["notices"], seen["toRun"]
        self.error, self.ending, self.body = seen["error"], seen["ending"], body

    async def read(self, do, encoder, updates, **fields):
        lines = encoder.sse(updates, answered=fields.get("answers", ()))
        self.act(do, "".join([line async for line in lines]), **fields)

    async def send(self, session, text="Go", key="m1", **options):
        async with session.stream(text, key=key) as updates:
            encoder = self.encoder(key, text, **options)
            await self.read("send", encoder, updates, key=key, text=text)


class AiSdk(Client):
    protocol = ai_sdk

    def encoder(self, key, text=None, **options):
        return ai_sdk.Encoder(key, **options)

    def rejoiner(self, chat):
        return ai_sdk.rejoin(chat)

    @property
    def shown(self):
        shown = []
        for message in self.messages:
            for part in message["parts"]:
                if "toolCallId" in part:
                    result = part.get("output", part.get("errorText"))
                    result = "The call was denied." if part["state"] == "output-denied" else result
                    shown.append((part["type"].removeprefix("tool-"), part["input"], result))
                elif "text" in part:
                    shown.append(
                        ("user" if message["role"] == "user" else part["type"], part["text"])
                    )
        return shown


class AgUi(Client):
    protocol = ag_ui

    def encoder(self, key, text=None, **options):
        said = [{"id": key, "role": "user", "content": text}] if text else []
        return ag_ui.Encoder("s", "run", self.messages + said, **options)

    def rejoiner(self, chat):
        return ag_ui.rejoin(chat, "s", "run")

    @property
    def shown(self):
        shown, results = [], {m.get("toolCallId"): m.get("content") for m in self.messages}
        for message in self.messages:
            if message["role"] != "tool" and message.get("content"):
                shown.append((message["role"].replace("assistant", "text"), message["content"]))
            for call in message.get("toolCalls", ()):
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                with suppress(ValueError):
                    arguments = json.loads(arguments)
                shown.append((name, arguments, results.get(call["id"])))
        return shown


@pytest.fixture(params=[AiSdk, AgUi], ids=["ai_sdk", "ag_ui"])
def client(request, node):
    return request.param(node)
