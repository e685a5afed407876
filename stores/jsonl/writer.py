"""Appends to one JSONL log, and recovers from a torn last record or a power cut."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

from turnfold.stores import errors, files
from turnfold.stores.errors import reporting
from turnfold.stores.jsonl import marks, snapshots
from turnfold.stores.jsonl.holes import blocks_before_hole
from turnfold.stores.jsonl.lines import Position, record_before, write_all
from turnfold.stores.names import escape, is_shortened
from turnfold.stores.protocol import Snapshot
from turnfold.stores.writer import CheckedWriter

TORN_SUFFIX = ".torn"
ID_SUFFIX = ".id"
REPLACEMENT_SUFFIX = ".replacement"


class JsonlWriter(CheckedWriter):
    """Appends to the locked file `descriptor`. It changes nothing until the first append."""

    def __init__(self, session: str, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        self._last_stat = os.fstat(descriptor)
        self._size = self._last_stat.st_size
        self._maybe_edited = False
        self._prepared = False
        self._name_is_durable = False
        self._replacements = 0
        self._mark = path.with_suffix(marks.SUFFIX)
        synced = marks.load(path, descriptor) if self._size else None
        self._has_mark = synced is not None
        self._is_new = not self._size

        # The snapshot's text is held only until it is first asked for.
        self._snapshot_at, self._snapshot = snapshots.load(path, descriptor)
        self._end = self._snapshot_at
        for records, data in blocks_before_hole(
            descriptor, self._end.seq, self._end.offset, synced
        ):
            self._end = self._end.past(len(records), data)
        self._is_synced = synced == self._end.seq
        super().__init__(session, self._end.seq)

        if torn := self._size - self._end.offset:
            self.set_aside = (
                f"The end of {path} was torn by a crash, after record {self._end.seq}. "
                f"Its {torn} bytes are set aside in {path.with_suffix(TORN_SUFFIX).name}."
            )

    def _load_snapshot(self) -> Snapshot | None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot is None and self._snapshot_at.seq:
            _, snapshot = snapshots.load(self._path, self._descriptor)
        return snapshot

    def _read(self, after: int) -> Iterator[str]:
        seq, offset = self._snapshot_at.seq, self._snapshot_at.offset
        if after == seq - 1:
            with reporting(self._path):
                seq, (offset, _) = after, record_before(self._descriptor, offset)
        elif after < seq:
            seq, offset = 0, 0
        records = self._read_from(seq, offset, self._replacements)
        return islice(records, after - seq, self._last - seq)

    def _read_from(self, seq: int, offset: int, replacements: int) -> Iterator[str]:
        def require_same_file() -> None:
            self._require_ownership()  # Once closed, the descriptor may be another file's.
            if replacements != self._replacements:
                raise errors.vanished(self._session, self._path.parent)

        with reporting(self._path):
            require_same_file()
            # Opening has found the end, so nothing before it is torn or a hole.
            for records, _ in blocks_before_hole(self._descriptor, seq, offset, self._last):
                yield from records
                require_same_file()

    def _append(self, records: Sequence[str], sync: bool) -> None:
        data = "\n".join([*records, ""]).encode()
        with reporting(self._path):
            self._require_unchanged()
            if not self._prepared:
                data = self._prepare() + data
            end = self._end.past(len(records), data)
            try:
                if sync:
                    self._write_durably(data, end)
                else:
                    self._write(data)
                self._last_stat = os.fstat(self._descriptor)
            except BaseException:
                with suppress(OSError):
                    os.ftruncate(self._descriptor, self._size)
                    files.sync_file(self._descriptor)
                raise
        self._size += len(data)
        self._end, self._is_synced = end, sync

    def _write(self, data: bytes) -> None:
        written = os.write(self._descriptor, data)
        while written < len(data):
            written += os.write(self._descriptor, memoryview(data)[written:])

    def _write_durably(self, data: bytes, end: Position) -> None:
        if not self._has_mark and self._is_new:
            self._create_mark(Position())
        self._write(data)
        files.sync_file(self._descriptor)
        if not self._has_mark:
            self._create_mark(end)
        if not self._name_is_durable:  # Whoever created the file may never have synced.
            files.sync_folder(self._path.parent)
            self._name_is_durable = True
        marks.advance(self._mark, end)

    def _create_mark(self, synced: Position) -> None:
        marks.create(self._path, self._descriptor, synced)
        self._has_mark = True

    def _replace(self, records: Iterator[str]) -> int:
        draft = self._path.with_suffix(REPLACEMENT_SUFFIX)
        with reporting(self._path), ExitStack() as undo:
            self._require_unchanged()
            draft.unlink(missing_ok=True)
            # The new file is locked before it gets the log's name, so the session is never free.
            descriptor = files.lock(draft, if_busy=errors.busy(self._session, draft.parent))
            undo.callback(files.unlock, descriptor)
            undo.callback(draft.unlink, missing_ok=True)
            files.copy_access(self._last_stat, descriptor)
            end = write_all(descriptor, records)
            files.sync_file(descriptor)

            self._require_unchanged()
            self._prepare()
            self._snapshot_at = Position()
            self._path.with_suffix(snapshots.SUFFIX).unlink(missing_ok=True)
            self._mark.unlink(missing_ok=True)
            draft.replace(self._path)
            undo.pop_all()

            old, self._descriptor = self._descriptor, descriptor
            files.unlock(old)
            self._replacements += 1
            self._end, self._size, self._last_stat = end, end.offset, os.fstat(descriptor)
            self._create_mark(end)
            files.sync_folder(self._path.parent)
            self._is_synced = True
        return end.seq

    def _prepare(self) -> bytes:
        """Writes the id file, sets a torn end aside, and returns any newline the log lacks."""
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
            files.sync_file(self._descriptor)  # Or another power cut could bring the old end back.
        if not self._has_mark:
            self._mark.unlink(missing_ok=True)  # It is another log's, which ours might grow to fit.
        self._prepared = True
        self._snapshot = None
        return b"\n" if end and os.pread(self._descriptor, 1, end - 1) != b"\n" else b""

    def _require_unchanged(self) -> None:
        if not self._is_unchanged():
            raise self._error(f"another program changed or removed {self._path}")

    def _is_unchanged(self) -> bool:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return False
        # A new time alone does not stop us, but the snapshot may now be stale.
        self._maybe_edited |= status.st_mtime_ns != self._last_stat.st_mtime_ns
        return status.st_size == self._size and os.path.samestat(status, self._last_stat)

    def _save_snapshot(self, snapshot: Snapshot) -> None:
        if not self._is_unchanged():
            return  # The name may now be another owner's.
        if not self._is_synced:  # Opening skips what a snapshot covers, and would miss a hole.
            self._failed = True  # A sync that fails may have dropped what it could not write.
            files.sync_file(self._descriptor)
            self._failed, self._is_synced = False, True
        snapshots.save(self._path, self._end, snapshot)
        self._snapshot_at, self._snapshot = self._end, None
        self._restamp_snapshot()

    def _restamp_snapshot(self) -> None:
        if self._snapshot_at.seq and self._is_unchanged() and not self._maybe_edited:
            snapshots.restamp(self._path, self._descriptor)
            self._last_stat = os.fstat(self._descriptor)

    def _release(self) -> None:
        try:
            with suppress(OSError):
                if not self._size and self._is_unchanged():
                    for path in (
                        self._mark,
                        self._path.with_suffix(REPLACEMENT_SUFFIX),
                        self._path,
                    ):
                        path.unlink(missing_ok=True)
                self._restamp_snapshot()
        finally:
            files.unlock(self._descriptor)
