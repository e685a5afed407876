"""A fourth dialect takes one module and one registration."""

import json
from contextlib import asynccontextmanager

import pytest
import trio

from support.toy import Toy
from turnfold import open_session, repair
from turnfold.engine import Close
from turnfold.engine.dialects import DIALECTS, register
from turnfold.engine.pairing import UNKNOWN_OUTCOME
from turnfold.transports import Endpoint, LinkClosed

HELLO = {"role": "user", "content": "2 + 3?"}
ORDER = {"role": "order", "tag": "t1", "do": "add", "with": '{"a": 2, "b": 3}'}


def report(content):
    return {"role": "report", "tag": "t1", "content": content}


@pytest.fixture(autouse=True, scope="module")
def toy():
    register(Toy())
    yield
    del DIALECTS["toy"]


class Server:
    route = "http"

    def __init__(self, *answers):
        self.answers, self.requests = list(answers), []

    @asynccontextmanager
    async def connect(self):
        self.outgoing, self.incoming = trio.open_memory_channel(1)
        yield self

    async def send(self, text):
        self.requests.append(json.loads(text))
        with self.outgoing:
            await self.outgoing.send([json.dumps(frame) for frame in self.answers.pop(0)])

    async def receive(self):
        async for frames in self.incoming:
            return frames
        raise LinkClosed(Close(1000))


def add(a: int, b: int) -> int:
    return a + b


def test_a_tool_loop():
    server = Server([ORDER, {"over": True}], [{"word": "Fi"}, {"word": "ve"}, {"over": True}])

    async def main():
        async with open_session(model="m", dialect="toy", transport=server, tools=[add]) as session:
            return await session.send("2 + 3?")

    assert trio.run(main).text == "Five"
    assert server.requests[-1] == {"brain": "m", "can": ["add"], "log": [HELLO, ORDER, report("5")]}


def test_a_repair():
    repaired = repair([HELLO, ORDER, HELLO])
    assert repaired.dialect == "toy"
    assert repaired.messages == [HELLO, ORDER, report(UNKNOWN_OUTCOME), HELLO]
    assert repair([HELLO, ORDER, HELLO, report("5")]).messages == [HELLO, ORDER, report("5"), HELLO]


def test_its_url_chooses_it():
    assert Endpoint("http://127.0.0.1/v1/toy").dialect == "toy"
