"""An API that nobody serves. The model gives "orders", and the client answers with "reports"."""

import json
import re

from turnfold.engine.dialects import Dialect
from turnfold.engine.dialects.reading.signals import Assembled, Ended, Mark
from turnfold.engine.results import Response, ToolCall


class ToyPairing:
    def scan(self, messages, ledger):
        block = None
        for position, message in enumerate(messages):
            if message["role"] == "report":
                ledger.result(message, position, message["tag"], block)
                if block:
                    ledger.kept.append(message)
                    block.end += 1
                continue
            ledger.kept.append(message)
            block = ledger.open_block() if message["role"] == "order" else None
            if block:
                ledger.call(message, position, message["tag"], block, "block", True)
                block.start = block.end = len(ledger.kept)

    def mend_names(self, message, position, note):
        return message

    def arrange(self, messages, note):
        return messages

    def admit(self, output):
        return output, tuple(self.describe(item, item["tag"]) for item in output if "do" in item)

    def describe(self, call, call_id):
        return ToolCall("function", call_id, call["do"], call["with"])

    def result(self, kind, call_id, content, is_error):
        return {"role": "report", "tag": call_id, "content": content}

    def content(self, result):
        return result["content"]

    def addressed(self, result, call, call_id):
        return result

    def merged(self, results):
        return None

    def enclose(self, results, replaced):
        return results

    def same_turn(self, following, last):
        return False

    def links(self, message):
        tags = [message["tag"]] if "tag" in message else []
        return ([], tags) if message["role"] == "report" else (tags, [])

    def without_reasoning(self, messages):
        return messages


class Toy(Dialect):
    name = "toy"
    path = "/toy"
    history_field = "log"
    essential = re.compile("over")
    pairing = ToyPairing()
    proofs = ("order", "report")

    def default_fields(self, settings, route, waived):
        return {"brain": settings.model, "can": [tool.name for tool in settings.tools]}

    def read(self, frame):
        event = json.loads(frame)
        return [Ended(None, event) if "over" in event else event.get("word", Mark.KEEP)]

    def assemble(self, kept, last, streamed):
        said = [{"role": "toy", "content": streamed}] if streamed else []
        return Assembled(Response("", "completed", streamed), [*said, *kept])

    def part(self, content):
        return {"type": "word", "word": content}
