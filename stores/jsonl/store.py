"""Opens, reads, lists and deletes the logs in a folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from turnfold.engine.errors import StoreError
from turnfold.stores import errors, files
from turnfold.stores.jsonl import marks, snapshots
from turnfold.stores.jsonl.holes import blocks_before_hole
from turnfold.stores.jsonl.writer import ID_SUFFIX, REPLACEMENT_SUFFIX, TORN_SUFFIX, JsonlWriter
from turnfold.stores.names import is_shortened, key_of, unescape
from turnfold.stores.protocol import Writer

_SUFFIX = ".jsonl"
_SIDE_SUFFIXES = (
    marks.SUFFIX,
    snapshots.SUFFIX,
    snapshots.DRAFT_SUFFIX,
    REPLACEMENT_SUFFIX,
    TORN_SUFFIX,
)
_MAX_BOOKMARKS = 4096


@frozen
class _Bookmark:
    """Where a reader stopped. The `inode` and the bytes `before` it show if the log changed."""

    inode: int
    seq: int = 0
    offset: int = 0
    before: bytes = b""

    def is_valid(self, descriptor: int) -> bool:
        before = os.pread(descriptor, len(self.before), self.offset - len(self.before))
        return (os.fstat(descriptor).st_ino, before) == (self.inode, self.before)


class JsonlStore:
    """Keeps sessions as text files in `folder`, which is created when the first is opened."""

    blocking = True

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        files.require_posix()
        self.folder = files.absolute(folder)
        self._bookmarks: dict[Path, _Bookmark] = {}

    def __repr__(self) -> str:
        return f"JsonlStore({str(self.folder)!r})"

    def open(self, session: str) -> Writer:
        """Takes ownership of a new or existing session."""
        path = self._path(session)
        with errors.reporting(self.folder):
            self._require_folder(create=True)
            descriptor = files.lock(path, if_busy=errors.busy(session, self.folder))
            try:
                return JsonlWriter(session, path, descriptor)
            except BaseException:
                files.unlock(descriptor)
                raise

    def read(self, session: str, after: int = 0) -> Iterator[str]:
        """Returns the records that follow number `after`. Polling reads only what is new."""
        path = self._path(session)
        self._require_records(session, path)
        return self._read(path, max(after, 0))

    def sessions(self) -> list[str]:
        """Returns the ids of the sessions that have records, sorted."""
        with errors.reporting(self.folder):
            self._require_folder()
            logs = [path for path in self.folder.iterdir() if path.suffix == _SUFFIX]
            return sorted(filter(None, map(_session_in, filter(_has_records, logs))))

    def delete(self, session: str) -> None:
        """Removes a session's log and the files beside it."""
        path = self._path(session)
        with errors.reporting(self.folder):
            if not path.exists():
                self._require_records(session, path)
            descriptor = files.lock(path, if_busy=errors.busy(session, self.folder))
            try:
                # The log goes last: it is the lock, and a delete cut short can be repeated.
                for suffix in (*_SIDE_SUFFIXES, ID_SUFFIX, _SUFFIX):
                    path.with_suffix(suffix).unlink(missing_ok=True)
                files.sync_folder(self.folder)
                if not os.fstat(descriptor).st_size:
                    raise errors.not_found(session, self.folder)
            finally:
                files.unlock(descriptor)

    def close(self) -> None:
        """Does nothing: only writers hold files open."""

    def _path(self, session: str) -> Path:
        return self.folder / (key_of(session) + _SUFFIX)

    def _require_folder(self, *, create: bool = False) -> None:
        if create and not self.folder.exists():
            files.make_folder(self.folder)
        if not self.folder.exists():
            raise errors.no_store(self.folder)
        if not self.folder.is_dir():
            raise StoreError(
                f"{self.folder} is a file. A store is a folder of logs, "
                "or a SQLite file whose name ends in .db, .sqlite or .sqlite3."
            )

    def _require_records(self, session: str, path: Path) -> None:
        with errors.reporting(self.folder):
            self._require_folder()
            if not _has_records(path):
                raise errors.not_found(session, self.folder)

    def _read(self, path: Path, after: int) -> Iterator[str]:
        with errors.reporting(path), path.open("rb", buffering=0) as file:
            place = self._bookmarks.get(path)
            if place is None or place.seq > after or not place.is_valid(file.fileno()):
                place = _Bookmark(os.fstat(file.fileno()).st_ino)
            synced = marks.load(path, file.fileno())
            for records, data in blocks_before_hole(file.fileno(), place.seq, place.offset, synced):
                yield from records[max(after - place.seq, 0) :]
                before = (place.before + data[-64:])[-64:]
                seq, offset = place.seq + len(records), place.offset + len(data)
                place = _Bookmark(place.inode, seq, offset, before)
                if len(self._bookmarks) > _MAX_BOOKMARKS:
                    self._bookmarks.clear()
                self._bookmarks[path] = place


def _has_records(path: Path) -> bool:
    with suppress(FileNotFoundError, IsADirectoryError), path.open("rb", buffering=0) as file:
        synced = marks.load(path, file.fileno())
        start = blocks_before_hole(file.fileno(), 0, 0, synced, size=1024)
        return any(records for records, _ in start)
    return False


def _session_in(log: Path) -> str | None:
    """Returns the id of the session whose log this is, or None if no id has this file name."""
    with suppress(FileNotFoundError, ValueError):
        name = log.with_suffix(ID_SUFFIX).read_text("ascii") if is_shortened(log.stem) else log.stem
        if key_of(session := unescape(name)) == log.stem:
            return session
    return None
