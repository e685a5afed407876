"""What the typed view asks of a dialect."""

import re
from collections.abc import Iterable, Iterator
from typing import Protocol, TypeAlias

from attrs import frozen

from turnfold.engine.history.items import Item
from turnfold.engine.history.messages import Message, Part, Role

Placed: TypeAlias = tuple[int, Role, Part]
"""A part, after the position of its item and the role of its author."""


@frozen(kw_only=True)
class Abilities:
    """What an API takes in a history, where APIs differ."""

    call_id: re.Pattern[str]
    """Matches the ids that calls from another API may keep."""
    system_messages: bool
    error_flag: bool
    attachments_in_results: bool
    file_urls: bool


class View(Protocol):
    """How an API's items and typed messages turn into each other. Each one is a module."""

    ABILITIES: Abilities

    def read(self, items: Iterable[Item]) -> Iterator[Placed]:
        """Yields the parts of a history, in order."""

    def write(self, message: Message) -> list[Item]:
        """Returns the items for a message that has been fitted to `ABILITIES`."""
