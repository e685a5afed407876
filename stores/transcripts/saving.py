"""Replacing a file so that a crash leaves either the old one or the new one."""

import os
import shutil
import tempfile
from itertools import count
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file whole. One that exists keeps its permissions, and a new one is private."""
    if path.exists() and not path.is_file():  # a pipe or a device
        path.write_bytes(data)
        return
    path = path.resolve()
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".turnfold-")
    draft = Path(name)
    try:
        _write(descriptor, data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def back_up(path: Path, data: bytes) -> Path:
    """Save `data` beside `path` as `.bak`, or `.bak2` and so on: no backup is ever overwritten."""
    attempts = count(1)
    while True:
        number = next(attempts)
        backup = path.with_name(f"{path.name}.bak{number if number > 1 else ''}")
        try:
            descriptor = os.open(backup, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            continue
        _write(descriptor, data)
        shutil.copymode(path, backup)
        return backup


def _write(descriptor: int, data: bytes) -> None:
    with os.fdopen(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(descriptor)
