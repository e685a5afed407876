"""A tool call, as the shared logic sees it in any dialect."""

from attrs import frozen


@frozen
class ToolCall:
    """What the model asked for."""

    kind: str
    """Either "function" or the Responses item type of another kind, such as "shell_call"."""
    id: str
    """The provider's id, which may be used again in a later turn."""
    name: str
    arguments: str
    """JSON text as the model wrote it, or a custom tool's free text."""
