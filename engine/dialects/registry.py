"""The dialects, by name."""

from turnfold.engine.dialects.anthropic import wire as anthropic
from turnfold.engine.dialects.chat import wire as chat
from turnfold.engine.dialects.protocol import Wire
from turnfold.engine.dialects.responses import wire as responses
from turnfold.engine.settings import DialectName

WIRES: dict[DialectName, Wire] = {"responses": responses, "chat": chat, "anthropic": anthropic}
