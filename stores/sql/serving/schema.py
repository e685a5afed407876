"""The tables of the index and the mailbox, which are added to those of the logs.

Writers that keep the index write their rows themselves. Triggers mark a row as stale when anything
else changes its log, so the index is right after a fork, an edit, or a release that knows no index.
"""

WANTED = "(due = 1 OR posted > applied)"
WAITING = f"owner IS NULL AND reason IS NULL AND {WANTED}"

_TABLES = (
    f"""CREATE TABLE turnfold_index (
        key {{key}} PRIMARY KEY,
        name text NOT NULL,
        turn text,
        active_at double precision NOT NULL DEFAULT 0,
        tokens bigint NOT NULL DEFAULT 0,
        cost double precision,
        summary text,
        kept integer NOT NULL DEFAULT 0,
        stale integer NOT NULL DEFAULT 0,
        changes bigint NOT NULL DEFAULT 0,
        labelled integer NOT NULL DEFAULT 0,
        posted bigint NOT NULL DEFAULT 0,
        applied bigint NOT NULL DEFAULT 0,
        due integer NOT NULL DEFAULT 0,
        watched integer NOT NULL DEFAULT 0,
        owner bigint,
        queued_at double precision NOT NULL DEFAULT 0,
        attempts integer NOT NULL DEFAULT 0,
        error text,
        reason text,
        status text GENERATED ALWAYS AS (CASE
            WHEN reason IS NOT NULL THEN 'set_aside'
            WHEN {WANTED} AND (owner IS NULL OR coalesce(turn, '') <> 'running') THEN 'queued'
            ELSE coalesce(turn, 'unreadable') END) STORED) {{clustered}}""",
    "CREATE INDEX turnfold_by_activity ON turnfold_index (active_at, key)",
    "CREATE INDEX turnfold_by_status ON turnfold_index (status, active_at, key)",
    "CREATE INDEX turnfold_stale ON turnfold_index (key) WHERE stale = 1",
    "CREATE INDEX turnfold_owned ON turnfold_index (owner) WHERE owner IS NOT NULL",
    f"CREATE INDEX turnfold_queue ON turnfold_index (queued_at) WHERE {WAITING}",
    """CREATE TABLE turnfold_metadata (
        key {key}, name text, digest text NOT NULL, pair text NOT NULL,
        active_at double precision NOT NULL, PRIMARY KEY (key, name))""",
    "CREATE INDEX turnfold_by_metadata ON turnfold_metadata (digest, active_at, key)",
    """CREATE TABLE turnfold_mailbox (
        key {key}, number bigint, input text, mail text NOT NULL, refusal text,
        PRIMARY KEY (key, number))""",
)
_MOVE_METADATA = "UPDATE turnfold_metadata SET active_at = new.active_at WHERE key = new.key"
_MOVED = "new.labelled = 1 AND new.active_at <> old.active_at"
_TAKE_MAIL = """DELETE FROM turnfold_mailbox
    WHERE key = new.key AND number <= new.applied AND refusal IS NULL"""


_CHANGED = "id = ANY(ARRAY(SELECT DISTINCT session FROM changed))"


def _outdate(sessions: str, condition: str) -> str:
    return f"""INSERT INTO turnfold_index (key, name, stale)
        SELECT key, name, 1 FROM {sessions} WHERE {condition}
        ON CONFLICT (key) DO UPDATE SET stale = 1, changes = turnfold_index.changes + 1"""


SQLITE = (
    *(statement.format(key="text", clustered="WITHOUT ROWID") for statement in _TABLES),
    _outdate("sessions", "true"),
    f"""CREATE TRIGGER index_after_insert AFTER INSERT ON records WHEN NOT EXISTS (
            SELECT 1 FROM sessions JOIN turnfold_index USING (key) WHERE id = new.id >> 32 AND kept)
        BEGIN {_outdate("sessions", "id = new.id >> 32")}; END""",
    *(
        f"""CREATE TRIGGER index_after_{change} AFTER {change} ON records
            BEGIN {_outdate("sessions", "id = old.id >> 32")}; END"""
        for change in ("update", "delete")
    ),
    f"""CREATE TRIGGER move_metadata AFTER UPDATE OF active_at ON turnfold_index WHEN {_MOVED}
        BEGIN {_MOVE_METADATA}; END""",
    f"""CREATE TRIGGER take_mail AFTER UPDATE OF applied ON turnfold_index
        WHEN new.applied > old.applied BEGIN {_TAKE_MAIL}; END""",
)

KEEPING = "set_config('turnfold.keeps_index', 'on', true) = 'on'"
"""A condition with which a PostgreSQL statement tells the trigger that it need not run."""


def _function(name: str, statement: str) -> str:
    return f"""CREATE FUNCTION turnfold_{name}() RETURNS trigger LANGUAGE plpgsql
        SET search_path FROM CURRENT AS $$ BEGIN {statement}; RETURN NULL; END $$"""


POSTGRES = (
    # First, so that no append falls between the rows that are made here and the triggers.
    "LOCK turnfold_sessions, turnfold_records IN SHARE ROW EXCLUSIVE MODE",
    *(statement.format(key='text COLLATE "C"', clustered="") for statement in _TABLES),
    _outdate("turnfold_sessions", "true"),
    _function("outdate", _outdate("turnfold_sessions", _CHANGED)),
    _function("forget", _outdate("changed", "true")),
    _function("move_metadata", _MOVE_METADATA),
    _function("take_mail", _TAKE_MAIL),
    """CREATE TRIGGER index_after_insert AFTER INSERT ON turnfold_records
        REFERENCING NEW TABLE AS changed
        WHEN (current_setting('turnfold.keeps_index', true) IS DISTINCT FROM 'on')
        EXECUTE FUNCTION turnfold_outdate()""",
    *(
        f"""CREATE TRIGGER index_after_{change} AFTER {change} ON turnfold_records
            REFERENCING OLD TABLE AS changed EXECUTE FUNCTION turnfold_outdate()"""
        for change in ("update", "delete")
    ),
    """CREATE TRIGGER index_after_delete AFTER DELETE ON turnfold_sessions
        REFERENCING OLD TABLE AS changed EXECUTE FUNCTION turnfold_forget()""",
    f"""CREATE TRIGGER move_metadata AFTER UPDATE ON turnfold_index FOR EACH ROW
        WHEN ({_MOVED}) EXECUTE FUNCTION turnfold_move_metadata()""",
    """CREATE TRIGGER take_mail AFTER UPDATE ON turnfold_index FOR EACH ROW
        WHEN (new.applied > old.applied) EXECUTE FUNCTION turnfold_take_mail()""",
)
