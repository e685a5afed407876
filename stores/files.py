"""Creates private files, syncs them to disk, and locks them."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from stat import S_IMODE
from threading import RLock

from turnfold.engine.errors import StoreError

if sys.platform != "win32":
    import fcntl

_locked: set[int] = set()
_fork_lock = RLock()


def absolute(path: str | os.PathLike[str]) -> Path:
    """Expands `~` and makes `path` absolute, so that a change of directory cannot affect it."""
    # Unlike Path.expanduser, this leaves a name such as ~draft alone.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def require_posix() -> None:
    """Raises `StoreError` on a system without `flock`."""
    if sys.platform == "win32":
        raise StoreError("File stores need Linux, macOS or WSL. On Windows, use PostgreSQL.")


def private(path: str | os.PathLike[str], flags: int) -> int:
    """Opens a file, which only its owner can use if it is new. It fits `open(opener=...)`."""
    return os.open(path, flags, 0o600)


def sync_file(descriptor: int) -> None:
    """Waits until a file's contents would survive a power cut."""
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # There, fsync stops at the drive's cache.
    else:
        os.fdatasync(descriptor)


def sync_folder(folder: Path) -> None:
    """Waits until the names in a folder would survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        (sync_file if sys.platform == "darwin" else os.fsync)(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Creates a folder and its missing parents, each private and durable."""
    if not folder.is_dir():
        if not folder.parent.exists():
            make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        sync_folder(folder.parent)


def write_durably(path: Path, data: bytes, mode: str) -> None:
    """Writes or appends to a private file, and waits until it would survive a power cut."""
    with open(path, mode, opener=private) as file:
        file.write(data)
        file.flush()
        sync_file(file.fileno())
    sync_folder(path.parent)


def copy_access(status: os.stat_result, descriptor: int) -> None:
    """Gives a file the mode in `status` and, as far as this process may, the group and owner."""
    with suppress(PermissionError):
        os.fchown(descriptor, -1, status.st_gid)
        os.fchown(descriptor, status.st_uid, -1)
    os.fchmod(descriptor, S_IMODE(status.st_mode))


def lock(path: Path, *, if_busy: Exception) -> int:
    """Opens or creates a file for appending, and locks it. Raises `if_busy` if it is locked.

    It uses `flock`, since a POSIX lock neither excludes threads nor survives any reader in this
    process closing the file. The owner, and only the owner, may remove the file.
    """
    while True:
        with _fork_lock:
            descriptor = private(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
            _locked.add(descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    return descriptor
        except BaseException as error:
            unlock(descriptor)
            if isinstance(error, BlockingIOError):
                raise if_busy from None
            raise
        unlock(descriptor)  # Its last owner removed it between our opening and locking.


def unlock(descriptor: int) -> None:
    """Unlocks and closes a descriptor that `lock` returned."""
    with suppress(OSError):
        # Closing is not enough while a child that is about to exec has a copy.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    with _fork_lock, suppress(OSError):
        _locked.discard(descriptor)
        os.close(descriptor)


def _close_in_child() -> None:
    """Closes the inherited descriptors, which would keep a dead parent's sessions locked."""
    while _locked:
        with suppress(OSError):
            os.close(_locked.pop())
    _fork_lock.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_fork_lock.acquire,
        after_in_parent=_fork_lock.release,
        after_in_child=_close_in_child,
    )
