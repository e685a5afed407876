"""The owner of one JSONL log."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from turnfold.stores import files
from turnfold.stores.errors import reporting
from turnfold.stores.jsonl import snapshots
from turnfold.stores.jsonl.lines import Position, blocks
from turnfold.stores.names import escape, is_shortened
from turnfold.stores.protocol import Snapshot
from turnfold.stores.writer import CheckedWriter

TORN_SUFFIX = ".torn"
ID_SUFFIX = ".id"


class JsonlWriter(CheckedWriter):
    """Appends to the locked file `descriptor`, which it leaves as it is until the first append."""

    def __init__(self, session: str, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        self._as_left = os.fstat(descriptor)
        self._size = self._as_left.st_size
        self._maybe_edited = False
        self._prepared = False
        self._name_is_durable = False

        found = snapshots.load(path, descriptor) if self._size else None
        # The snapshot's text is held only until it is first asked for.
        self._snapshot = found[1] if found else None
        self._snapshot_at = found[0] if found else Position()
        self._end = self._snapshot_at
        for records, data in blocks(descriptor, self._end.offset):
            self._end = self._end.past(len(records), data)
        super().__init__(session, self._end.seq)

        if torn := self._size - self._end.offset:
            self.set_aside = (
                f"The last record of {path} was torn. "
                f"Its {torn} bytes are set aside in {path.with_suffix(TORN_SUFFIX).name}."
            )

    def _load_snapshot(self) -> Snapshot | None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot is None and self._snapshot_at.seq:
            _, snapshot = snapshots.load(self._path, self._descriptor) or (None, None)
        return snapshot

    def _read(self, after: int) -> Iterator[str]:
        start = self._snapshot_at if after >= self._snapshot_at.seq else Position()
        return chain.from_iterable(self._runs(start.offset, after - start.seq))

    def _runs(self, offset: int, skip: int) -> Iterator[list[str]]:
        with reporting(self._path):
            self._require_ownership()
            for records, _ in blocks(self._descriptor, offset):
                yield records[skip:]
                skip = max(skip - len(records), 0)
                self._require_ownership()  # Once closed, the descriptor may be another file's.

    def _append(self, records: Sequence[str], sync: bool) -> None:
        data = "\n".join([*records, ""]).encode()
        with reporting(self._path):
            if not self._is_as_left():
                raise self._refusal(f"another program changed or removed {self._path}")
            if not self._prepared:
                data = self._prepare() + data
            try:
                self._write(data, sync)
                self._as_left = os.fstat(self._descriptor)
            except BaseException:
                with suppress(OSError):
                    os.ftruncate(self._descriptor, self._size)
                    files.sync_file(self._descriptor)
                raise
        self._size += len(data)
        self._end = self._end.past(len(records), data)

    def _write(self, data: bytes, sync: bool) -> None:
        written = os.write(self._descriptor, data)
        while written < len(data):
            written += os.write(self._descriptor, memoryview(data)[written:])
        if sync:
            files.sync_file(self._descriptor)
            if not self._name_is_durable:  # Whoever created the file may never have synced.
                files.sync_folder(self._path.parent)
                self._name_is_durable = True

    def _prepare(self) -> bytes:
        """Make ready for the first append, and return the newline that the log lacks, if any."""
        end = self._end.offset
        if is_shortened(self._path.stem):
            id_file, name = self._path.with_suffix(ID_SUFFIX), escape(self._session).encode()
            if not id_file.exists() or id_file.read_bytes() != name:
                files.write_durably(id_file, name, "wb")
        if self._size > end:
            torn = os.pread(self._descriptor, self._size - end, end)
            files.write_durably(self._path.with_suffix(TORN_SUFFIX), torn + b"\n", "ab")
            os.ftruncate(self._descriptor, end)
            self._size = end
        self._prepared = True
        self._snapshot = None
        return b"\n" if end and os.pread(self._descriptor, 1, end - 1) != b"\n" else b""

    def _is_as_left(self) -> bool:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return False
        # A new time alone proves no harm, but we can no longer vouch for the snapshot.
        self._maybe_edited |= status.st_mtime_ns != self._as_left.st_mtime_ns
        return status.st_size == self._size and os.path.samestat(status, self._as_left)

    def _save_snapshot(self, snapshot: Snapshot) -> None:
        if not self._is_as_left():
            return  # The name may now be another owner's.
        snapshots.save(self._path, self._end, snapshot)
        self._snapshot_at, self._snapshot = self._end, None
        self._vouch_for_snapshot()

    def _vouch_for_snapshot(self) -> None:
        if self._snapshot_at.seq and self._is_as_left() and not self._maybe_edited:
            snapshots.restamp(self._path, self._descriptor)
            self._as_left = os.fstat(self._descriptor)

    def _release(self) -> None:
        try:
            with suppress(OSError):
                if not self._size and self._is_as_left():
                    self._path.unlink()
                self._vouch_for_snapshot()
        finally:
            files.unlock(self._descriptor)
