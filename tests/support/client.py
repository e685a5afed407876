"""A bare client for the simulated provider's own tests."""

import json

from turnfold.transports.protocol import LinkClosed

GO = {"role": "user", "content": "Go"}
ENDINGS = {"error", *(f"response.{end}" for end in ("completed", "incomplete", "failed", "done"))}


def body_for(dialect, history=(GO,), **fields):
    key = "input" if dialect == "responses" else "messages"
    return {"model": "m", "max_tokens": 9, "stream": True, key: list(history), **fields}


def kinds(events):
    return [event.get("type", "").removeprefix("response.") for event in events]


class Client:
    """Sends dicts over a link, and reads events one at a time."""

    def __init__(self, link):
        self.link = link
        self.frames = []
        self.close = None

    async def send(self, **fields):
        await self.link.send(json.dumps(fields))

    async def create(self, *items, **fields):
        fields = {"model": "m", "input": list(items or [GO]), "store": False, **fields}
        await self.send(type="response.create", **fields)

    async def read(self, until=ENDINGS):
        """Events up to one of these types, or else to the end of the link."""
        events = []
        while not events or events[-1].get("type") not in until:
            try:
                while not self.frames:
                    self.frames = list(await self.link.receive())
            except LinkClosed as closed:
                self.close = closed.close
                break
            text = self.frames.pop(0)
            try:
                events.append(json.loads(text))
            except ValueError:
                events.append({"raw": text})
        return events

    async def ask(self, *items, **fields):
        """The last event of the answer to a request."""
        await self.create(*items, **fields)
        return (await self.read())[-1]


async def post(transport, body):
    """The events of one HTTP exchange, and how it ended."""
    async with transport.connect() as link:
        client = Client(link)
        await client.send(**body)
        return await client.read(until=()), client.close
