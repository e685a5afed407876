"""The mailbox of each session, and the queue of the sessions that need a worker.

A claim only shares out the work. What makes a worker the one writer is still the session's lock.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from turnfold.engine.history.jsontext import dump
from turnfold.stores import errors
from turnfold.stores.names import escape, key_of, unescape
from turnfold.stores.serving import Assignment, Release, Signals, Tail
from turnfold.stores.sql.serving.database import Database, Statement
from turnfold.stores.sql.serving.index import labelling
from turnfold.stores.sql.serving.schema import WAITING, WANTED

# A session that kills its worker takes its neighbours along. So once a session has been through
# this many crashes with no progress, no worker runs it beside another such session.
_SUSPECT = 3
_MAX_ATTEMPTS = 5
_TAIL = 200

_ASSIGNMENTS = """SELECT name, due, attempts, watched, applied, number, mail
    FROM turnfold_index i LEFT JOIN turnfold_mailbox m ON m.key = i.key AND number > applied"""
_BUSY = f"FROM turnfold_index WHERE owner = :worker AND {WANTED}"
_PROGRESSED = "UPDATE turnfold_index SET attempts = 1 WHERE key = :key AND owner = :worker"
_SET_ASIDE = f"""UPDATE turnfold_index SET reason = coalesce(
        error, '{_MAX_ATTEMPTS} workers in a row died while they were running it')
    WHERE {WAITING} AND attempts >= {_MAX_ATTEMPTS}"""


class SqlMailbox:
    """The mailbox whose tables are in `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def connect(self, process: int) -> Signals:
        """Makes a process present, until it closes the signals or dies."""
        return self._database.connect(process)

    def send(self, signals: Collection[str]) -> None:
        """Sends signals to every process that is present."""
        self._database.send(signals)

    def post(
        self, session: str, mail: str, *, key: str | None, metadata: Mapping[str, Any], revive: bool
    ) -> str | None:
        """Adds mail durably. If the session is set aside, returns why instead, unless `revive`."""
        now = self._database.now
        values = {"key": key_of(session), "name": escape(session), "mail": mail}
        values |= {"input": dump(key)}
        # Counting in the session's row makes posters take turns, so numbers are in commit order.
        count = f"""posted = i.posted + 1, queued_at = CASE
            WHEN i.due = 1 OR i.posted > i.applied THEN i.queued_at ELSE {now} END"""
        count += ", labelled = 1" * bool(metadata)
        if key is not None:
            first = f"""INSERT INTO turnfold_index AS i
                    (key, name, posted, active_at, queued_at, labelled)
                VALUES (:key, :name, 1, {now}, {now}, {int(bool(metadata))})
                ON CONFLICT (key) DO UPDATE SET {count} WHERE i.reason IS NULL"""
        elif revive:
            first = f"""UPDATE turnfold_index AS i SET {count}, reason = NULL, error = NULL,
                attempts = CASE WHEN reason IS NULL THEN attempts ELSE 0 END WHERE key = :key"""
        else:
            first = f"UPDATE turnfold_index AS i SET {count} WHERE key = :key AND reason IS NULL"
        add = """INSERT INTO turnfold_mailbox (key, number, input, mail)
            SELECT key, posted, :input, :mail FROM turnfold_index
            WHERE key = :key AND reason IS NULL RETURNING number"""
        statements = [
            (first, values),
            *labelling(session, metadata, overwrite=False),
            (add, values),
        ]
        if self._database.write(statements, sync=True, repeatable=key is not None):
            return None
        [tail] = self.tails([(session, 1 << 31)])
        if not tail.exists and key is None:
            raise errors.not_found(session, "this service")
        if not tail.reason:  # It was revived in between.
            return self.post(session, mail, key=key, metadata=metadata, revive=revive)
        return tail.reason

    def refuse(self, session: str, number: int, why: str) -> None:
        """Notes that this mail cannot be applied."""
        update = """UPDATE turnfold_mailbox SET refusal = :why
            WHERE key = :key AND number = :number"""
        values = {"key": key_of(session), "number": number, "why": _ascii(why)}
        self._database.write([(update, values)])

    def refusal(self, session: str, key: str) -> str | None:
        """Returns why the mail with this key was refused, if it was."""
        query = """SELECT refusal FROM turnfold_mailbox
            WHERE key = :key AND input = :input AND refusal IS NOT NULL ORDER BY number DESC"""
        rows = self._database.read(query, key=key_of(session), input=dump(key))
        return rows[0][0] if rows else None

    def assignment(self, session: str) -> Assignment:
        """Returns what the owner of a session has to do now."""
        rows = self._database.read(f"{_ASSIGNMENTS} WHERE i.key = :key", key=key_of(session))
        return (_assignments(rows) or [Assignment(session, False, 0, False, 0, [])])[0]

    def exchange(
        self, worker: int, limit: int, released: Sequence[Release], progressed: Sequence[str]
    ) -> list[Assignment]:
        """Lets go of sessions, claims others up to `limit`, and returns the worker's busy ones."""
        me = {"worker": worker, "limit": limit}
        statements: list[Statement] = [
            *((_PROGRESSED, {"key": key_of(session), "worker": worker}) for session in progressed),
            *(self._releasing(worker, release) for release in released),
            (self._claim(f"attempts < {_SUSPECT}", ":limit - count(*)"), me),
            (f"{_ASSIGNMENTS} WHERE owner = :worker AND ({WANTED} OR watched = 1)", me),
        ]
        return _assignments(self._database.write(statements))

    def recover(self, worker: int, limit: int) -> bool:
        """Queues dead workers' sessions, and takes a suspect. Says whether there were any."""
        query = f"""SELECT DISTINCT owner FROM turnfold_index WHERE owner IS NOT NULL
            UNION ALL SELECT NULL WHERE EXISTS (
                SELECT 1 FROM turnfold_index WHERE {WAITING} AND attempts >= {_SUSPECT})"""
        owners = [owner for (owner,) in self._database.read(query)]
        dead = self._database.absent([owner for owner in owners if owner not in (None, worker)])
        if not dead and None not in owners:
            return False
        orphan = f"""UPDATE turnfold_index SET owner = NULL, error = NULL,
            attempts = CASE WHEN {WANTED} THEN attempts ELSE 0 END WHERE owner = :dead"""
        room = f"""CASE WHEN count(*) < :limit AND coalesce(max(attempts), 0) <= {_SUSPECT}
            THEN 1 ELSE 0 END"""
        suspect = self._claim(f"attempts BETWEEN {_SUSPECT} AND {_MAX_ATTEMPTS - 1}", room)
        statements: list[Statement] = [(orphan, {"dead": owner}) for owner in dead]
        statements += [(_SET_ASIDE, {}), (suspect, {"worker": worker, "limit": limit})]
        self._database.write(statements)
        return True

    def is_claimed(self, session: str) -> bool:
        """Says whether a worker has claimed the session."""
        query = "SELECT 1 FROM turnfold_index WHERE key = :key AND owner IS NOT NULL"
        return bool(self._database.read(query, key=key_of(session)))

    def watch(self, session: str) -> None:
        """Asks the session's worker to store its deltas promptly, until the session goes cold."""
        update = "UPDATE turnfold_index SET watched = 1 WHERE key = :key AND watched = 0"
        self._database.write([(update, {"key": key_of(session)})])

    def tails(self, wanted: Sequence[tuple[str, int]]) -> list[Tail]:
        """Returns for each session some of its records, from the one with the given number on."""
        query = f"""SELECT t.*, 0, 0, 0, 0 FROM ({self._database.tails}) AS t UNION ALL
            SELECT place, 0, reason, posted, applied, due, watched
            FROM ({self._database.wanted}) AS w {self._database.look_up.format("w.key")}"""
        asked = dump([(key_of(session), first) for session, first in wanted])
        records: list[list[str]] = [[] for _ in wanted]
        rows: list[tuple[Any, ...]] = [()] * len(wanted)
        found = self._database.read(query, wanted=asked, count=_TAIL)
        for place, seq, text, posted, applied, due, watched in sorted(found, key=itemgetter(1)):
            if seq:
                records[place].append(text)
            else:
                rows[place] = True, posted, applied, bool(due), bool(watched), text
        return [Tail(r, len(r) == _TAIL, *row) for r, row in zip(records, rows, strict=True)]

    def _claim(self, condition: str, room: str) -> str:
        chosen = f"""SELECT key FROM turnfold_index
            WHERE {WAITING} AND {condition} AND queued_at <= (SELECT {self._database.now})
            ORDER BY queued_at LIMIT (SELECT CASE WHEN {room} > 0 THEN {room} ELSE 0 END {_BUSY})
            {self._database.skip_locked}"""
        return f"""UPDATE turnfold_index SET owner = :worker, attempts = attempts + 1
            WHERE key {self._database.among.format(chosen)}"""

    def _releasing(self, worker: int, release: Release) -> Statement:
        # A worker that was taken for dead, as after a database restart, clears the session's name.
        update = f"""UPDATE turnfold_index SET error = :error,
                attempts = CASE WHEN attempts > 0 THEN attempts - :blameless ELSE 0 END,
                watched = CASE WHEN {WANTED} THEN watched ELSE 0 END,
                queued_at = CASE WHEN :delay > 0 THEN {self._database.now} + :delay
                    ELSE queued_at END,
                owner = nullif(owner, :worker)
            WHERE key = :key"""
        error = release.error and _ascii(release.error)
        values = {"key": key_of(release.session), "delay": release.delay, "error": error}
        return update, {**values, "worker": worker, "blameless": int(not error)}


def _ascii(text: str) -> str:
    return text[:2000].encode("ascii", "backslashreplace").decode().replace("\0", "\\x00")


def _assignments(rows: list[Any]) -> list[Assignment]:
    found = []
    for (name, due, attempts, watched, applied), own in groupby(sorted(rows), lambda row: row[:5]):
        mail = [(number, text) for *_, number, text in own if number]
        found.append(Assignment(unescape(name), bool(due), attempts, bool(watched), applied, mail))
    return found
