"""An event-sourced session engine for LLM conversations.

The public names are listed in `turnfold.api`, and load on first use. That keeps the pytest plugin
and the command line's start free of what they do not need.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnfold.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            api = import_module("turnfold.api")
            globals().update({key: getattr(api, key) for key in __dir__()}, __all__=__dir__())
        if name not in globals():
            raise AttributeError(f"module 'turnfold' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [name for name in dir(import_module("turnfold.api")) if not name.startswith("_")]
