"""A folder with one file of JSON lines for each session."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from threading import Lock

from attrs import frozen

from turnfold.engine.errors import StoreError
from turnfold.stores import errors, files
from turnfold.stores.jsonl import snapshots
from turnfold.stores.jsonl.lines import blocks
from turnfold.stores.jsonl.writer import ID_SUFFIX, TORN_SUFFIX, JsonlWriter
from turnfold.stores.names import is_shortened, key_of, unescape
from turnfold.stores.protocol import Writer

_SUFFIX = ".jsonl"
_SIDE_SUFFIXES = (snapshots.SUFFIX, snapshots.DRAFT_SUFFIX, TORN_SUFFIX)
_MOST_BOOKMARKS = 4096


@frozen
class _Bookmark:
    """Where a reader stopped. The bytes just before, a record's checksum, identify the place."""

    seq: int = 0
    offset: int = 0
    before: bytes = b""

    def holds(self, descriptor: int) -> bool:
        return os.pread(descriptor, len(self.before), self.offset - len(self.before)) == self.before


class JsonlStore:
    """Sessions as text files in `folder`, which is created when the first one is opened."""

    blocking = True

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        files.require_posix()
        self.folder = files.absolute(folder)
        self._bookmarks: dict[Path, _Bookmark] = {}
        self._bookmarks_lock = Lock()

    def __repr__(self) -> str:
        return f"JsonlStore({str(self.folder)!r})"

    def open(self, session: str) -> Writer:
        """Take ownership of a session, new or old."""
        path = self._path(session)
        with errors.reporting(self.folder):
            if not self._exists():
                files.make_folder(self.folder)
            descriptor = self._lock(session, path)
            try:
                return JsonlWriter(session, path, descriptor)
            except BaseException:
                files.unlock(descriptor)
                raise

    def read(self, session: str, after: int = 0) -> Iterator[str]:
        """The records that follow number `after`. Polling for more reads only what is new."""
        path = self._path(session)
        self._require_records(session, path)
        return chain.from_iterable(self._runs(path, max(after, 0)))

    def sessions(self) -> list[str]:
        """The ids of the sessions that have records, sorted."""
        with errors.reporting(self.folder):
            if not self._exists():
                raise errors.no_store(self.folder)
            logs = [path for path in self.folder.iterdir() if path.suffix == _SUFFIX]
            return sorted(filter(None, map(_session_in, filter(_has_records, logs))))

    def delete(self, session: str) -> None:
        """Remove a session's log and the files beside it."""
        path = self._path(session)
        with errors.reporting(self.folder):
            if not path.exists():
                self._require_records(session, path)
            descriptor = self._lock(session, path)
            try:
                if not os.fstat(descriptor).st_size:
                    path.unlink()
                    raise errors.not_found(session, self.folder)
                # The log goes last: it is the lock, and a delete cut short can be repeated.
                for suffix in (*_SIDE_SUFFIXES, ID_SUFFIX, _SUFFIX):
                    path.with_suffix(suffix).unlink(missing_ok=True)
                files.sync_folder(self.folder)
            finally:
                files.unlock(descriptor)

    def close(self) -> None:
        """Do nothing: only writers hold files open."""

    def _path(self, session: str) -> Path:
        return self.folder / (key_of(session) + _SUFFIX)

    def _exists(self) -> bool:
        if self.folder.is_dir():
            return True
        if self.folder.exists() and not self.folder.is_dir():
            raise StoreError(
                f"{self.folder} is a file. A store is a folder of logs, "
                "or a SQLite file whose name ends in .db, .sqlite or .sqlite3."
            )
        return False

    def _lock(self, session: str, path: Path) -> int:
        if (descriptor := files.lock(path)) is None:
            raise errors.busy(session, self.folder)
        return descriptor

    def _require_records(self, session: str, path: Path) -> None:
        with errors.reporting(self.folder):
            if not self._exists():
                raise errors.no_store(self.folder)
            if not _has_records(path):
                raise errors.not_found(session, self.folder)

    def _runs(self, path: Path, after: int) -> Iterator[list[str]]:
        with errors.reporting(path), path.open("rb", buffering=0) as file:
            mark = self._bookmarks.get(path)
            if mark is None or mark.seq > after or not mark.holds(file.fileno()):
                mark = _Bookmark()
            for records, data in blocks(file.fileno(), mark.offset):
                yield records[max(after - mark.seq, 0) :]
                before = (mark.before + data[-64:])[-64:]
                mark = _Bookmark(mark.seq + len(records), mark.offset + len(data), before)
                self._remember(path, mark)

    def _remember(self, path: Path, mark: _Bookmark) -> None:
        with self._bookmarks_lock:
            self._bookmarks.pop(path, None)
            self._bookmarks[path] = mark
            if len(self._bookmarks) > _MOST_BOOKMARKS:
                del self._bookmarks[next(iter(self._bookmarks))]


def _has_records(path: Path) -> bool:
    with suppress(FileNotFoundError, IsADirectoryError), path.open("rb", buffering=0) as file:
        return any(records for records, _ in blocks(file.fileno(), 0, size=1024))
    return False


def _session_in(log: Path) -> str | None:
    """The id that leads to this file, if any does."""
    with suppress(FileNotFoundError, ValueError):
        name = log.with_suffix(ID_SUFFIX).read_text("ascii") if is_shortened(log.stem) else log.stem
        if key_of(session := unescape(name)) == log.stem:
            return session
    return None
