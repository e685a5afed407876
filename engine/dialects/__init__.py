"""What differs between providers' APIs. Nothing outside this package compares their names."""

from turnfold.engine.dialects.anthropic.dialect import Anthropic
from turnfold.engine.dialects.chat.dialect import Chat
from turnfold.engine.dialects.protocol import Dialect
from turnfold.engine.dialects.registry import DIALECTS, dialect_named, register
from turnfold.engine.dialects.responses.dialect import Responses

__all__ = ["DIALECTS", "Dialect", "dialect_named", "register"]

register(Responses())
register(Chat())
register(Anthropic())
