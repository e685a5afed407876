"""The index: one row for each session, to list, filter and page by."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any

from turnfold.engine.errors import FormatTooNew, LogDamaged, SessionNotFound, StoreError
from turnfold.engine.history.jsontext import dump
from turnfold.engine.log.codec import converter
from turnfold.engine.reducer import fold
from turnfold.engine.serving.summary import Summary, summary
from turnfold.stores.loading import load
from turnfold.stores.names import escape, key_of, unescape
from turnfold.stores.serving import Entry, Filter, ServingStore
from turnfold.stores.sql.serving.database import Database, Statement

_BATCH = 500
_SET_SUMMARY = """turn = :turn, active_at = :active_at, tokens = :tokens, cost = :cost,
    summary = :summary, stale = 0, kept = :kept"""
KEEP_ROW = f"""INSERT INTO turnfold_index AS i
        (key, name, turn, active_at, tokens, cost, summary, kept, due)
    VALUES (:key, :name, :turn, :active_at, :tokens, :cost, :summary, :kept, coalesce(:due, 0))
    ON CONFLICT (key) DO UPDATE SET {_SET_SUMMARY}, changes = i.changes + 1,
        due = coalesce(:due, i.due), applied = coalesce(:applied, i.applied)"""
FORGET = [
    f"DELETE FROM turnfold_{table} WHERE key = :key" for table in ("index", "metadata", "mailbox")
]
_REFRESH = f"UPDATE turnfold_index SET {_SET_SUMMARY} WHERE key = :key AND changes = :changes"
_CONDITIONS = {
    "key": "i.key = :key",
    "status": "i.status = :status",
    "active_after": "{order}.active_at > :active_after",
    "below_key": "({order}.active_at, {order}.key) < (:below_at, :below_key)",
    "min_tokens": "i.tokens >= :min_tokens",
    "min_cost": "i.cost >= :min_cost",
}


class SqlIndex:
    """The index of `store`, whose tables are in `database`."""

    def __init__(self, store: ServingStore, database: Database) -> None:
        self._store = store
        self._database = database

    def page(self, wanted: Filter, limit: int) -> list[Entry]:
        """Returns the first sessions that match."""
        digests = {f"m{n}": _digest(dump(pair)) for n, pair in enumerate(wanted.metadata.items())}
        values: dict[str, object] = {
            "key": None if wanted.session is None else key_of(wanted.session),
            "status": wanted.status,
            "active_after": wanted.active_after,
            "min_tokens": wanted.min_tokens,
            "min_cost": wanted.min_cost,
        }
        values["below_at"], values["below_key"] = wanted.below or (None, None)
        # The first name of the metadata leads the search, since its own rows are in order.
        order = "m0" if digests else "i"
        by_metadata = f"turnfold_metadata m0 {self._database.look_up.format('m0.key')}"
        source = by_metadata if digests else "turnfold_index i"
        conditions = [sql for name, sql in _CONDITIONS.items() if values[name] is not None]
        conditions += ["m0.digest = :m0"] * bool(digests)
        conditions += [
            f":{name} IN (SELECT digest FROM turnfold_metadata WHERE key = i.key)"
            for name in list(digests)[1:]
        ]
        query = f"""SELECT i.name, summary, status, i.active_at, reason, (
                SELECT {self._database.concatenate}(pair, ',')
                FROM turnfold_metadata WHERE key = i.key)
            FROM {source} WHERE {" AND ".join(conditions).format(order=order) or "true"}
            ORDER BY {order}.active_at DESC, {order}.key DESC LIMIT :limit"""
        rows = self._database.read(query, **values, **digests, limit=limit)
        return [
            Entry(_decode(name, data), status, at, dict(json.loads(f"[{pairs or ''}]")), reason)
            for name, data, status, at, reason, pairs in rows
        ]

    def summaries(self) -> Iterator[Summary]:
        """Yields the row of each session that has records, by id. This needs no write access."""
        known: dict[str, Summary] = {}
        if self._database.has_index():
            with suppress(StoreError):
                self.refresh()
            query = "SELECT name, summary FROM turnfold_index WHERE stale = 0 AND kept = 0"
            rows = (_decode(name, data) for name, data in self._database.read(query) if data)
            known = {row.session: row for row in rows}
        for session in self._store.sessions():
            if row := known.get(session) or self._fold(session):
                yield row

    def refresh(self, session: str | None = None) -> None:
        """Brings up to date the rows of logs that were written without the index."""
        query = "SELECT key, name, changes FROM turnfold_index WHERE stale = 1"
        query += " AND key = :key" if session else ""
        # In one order, so that two processes that refresh at once cannot deadlock.
        stale = sorted(self._database.read(query, key=session and key_of(session)))
        size = 1  # at first, in case the store is read-only
        while rows := stale[-size:]:
            self._database.write([sql for row in rows for sql in self._refreshing(*row)])
            del stale[-size:]
            size = _BATCH

    def label(self, session: str, metadata: Mapping[str, Any]) -> bool:
        """Sets these names of a session's metadata. Says whether there is such a session."""
        key = {"key": key_of(session)}
        statements = [
            ("UPDATE turnfold_index SET labelled = 1 WHERE key = :key", key),
            *labelling(session, metadata, overwrite=True),
            ("SELECT 1 FROM turnfold_index WHERE key = :key", key),
        ]
        return bool(self._database.write(statements, sync=True))

    def _refreshing(self, key: str, name: str, changes: int) -> list[Statement]:
        unchanged = {"key": key, "changes": changes}
        if row := self._fold(unescape(name)):
            return [(_REFRESH, columns(row, kept=False) | unchanged)]
        # A release that knows no index has deleted the log.
        gone = """DELETE FROM turnfold_index
            WHERE key = :key AND changes = :changes AND posted = applied"""
        orphaned = " AND NOT EXISTS (SELECT 1 FROM turnfold_index WHERE key = :key)"
        return [(gone, unchanged), *((sql + orphaned, unchanged) for sql in FORGET[1:])]

    def _fold(self, session: str) -> Summary | None:
        try:
            state, log = load(self._store, session)
            return summary(session, fold(log, state))
        except SessionNotFound:
            return None
        except (LogDamaged, FormatTooNew) as error:
            return Summary(session, error=str(error))


def columns(row: Summary, *, kept: bool) -> dict[str, object]:
    """Returns the values that the index holds of a summary."""
    return {
        "key": key_of(row.session),
        "name": escape(row.session),
        "turn": row.status,
        "active_at": row.active_at,
        "tokens": row.usage.total_tokens,
        "cost": row.usage.cost,
        "summary": dump(converter.unstructure(row)),
        "kept": int(kept),
    }


def labelling(session: str, metadata: Mapping[str, Any], *, overwrite: bool) -> list[Statement]:
    """Returns the statements that add metadata. Its text is only ever a parameter, and ASCII."""
    change = "UPDATE SET digest = :digest, pair = :pair" if overwrite else "NOTHING"
    insert = f"""INSERT INTO turnfold_metadata
        SELECT key, :name, :digest, :pair, active_at FROM turnfold_index WHERE key = :key
        ON CONFLICT (key, name) DO {change}"""
    key = key_of(session)
    pairs = ((dump(name), dump([name, value])) for name, value in metadata.items())
    return [
        (insert, {"key": key, "name": _digest(name), "digest": _digest(pair), "pair": pair})
        for name, pair in pairs
    ]


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]


def _decode(name: str, data: str | None) -> Summary:
    return converter.structure(json.loads(data), Summary) if data else Summary(unescape(name))
