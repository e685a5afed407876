"""Loads the tools that a Python file defines."""

import inspect
import symtable
import sys
import traceback
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from turnfold.engine.errors import UsageError
from turnfold.tools.definitions import Function, Tool


def load_tools(path: Path) -> list[Tool | Function]:
    """Runs the file and returns its public functions and `Tool`s, but none that it imports."""
    module = ModuleType(f"turnfold_tools_{len(sys.modules)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # type hints are looked up there
    sys.path.insert(0, str(path.resolve().parent))  # as for a script
    try:
        source = decode_source(path.read_bytes())
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise UsageError(_describe(path, error)) from None

    symbols = symtable.symtable(source, str(path), "exec").get_symbols()
    names = [symbol.get_name() for symbol in symbols if symbol.is_assigned()]
    public = [vars(module).get(name) for name in names if not name.startswith("_")]
    tools = [value for value in public if isinstance(value, Tool)]
    # If the function inside a `Tool` were offered too, the model could bypass its approval.
    wrapped = [tool.function for tool in tools]
    functions = [
        value
        for value in public
        if callable(value)
        and inspect.isfunction(inspect.unwrap(value))
        and value.__module__ == module.__name__
        and value not in wrapped
    ]
    found: list[Tool | Function] = [*tools, *functions]
    if not found:
        raise UsageError(f"{path} defines no tools: give it a public function or a Tool")
    return list({id(value): value for value in found}.values())


def _describe(path: Path, error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename == str(path):
        lines, message = [error.lineno], error.msg
    where = f"{path}:{lines[-1]}" if lines and lines[-1] else path
    return f"{where}: cannot load the tools: {type(error).__name__}: {message}"
