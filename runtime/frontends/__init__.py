"""Encodes a session for browsers: as the AI SDK's UI message stream, or as AG-UI events."""

from turnfold.frontends import ag_ui, ai_sdk
from turnfold.frontends.chats import Chat, Turn, chat_of, read_chat

__all__ = ["Chat", "Turn", "ag_ui", "ai_sdk", "chat_of", "read_chat"]
