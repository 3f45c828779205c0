"""SQLite and PostgreSQL."""

from scenarios.common import POSTGRES, PSQL, healthy, link, steps, stuck

_ROWS = "create table rows as select n, md5(n::text) from generate_series(1, $STEPS * 1100) n"
_SQLITE = "sqlite3 $OUT/db 'create table rows (data)'"
_HELD = "until [ -e $OUT/held ]; do sleep 0.2; done"

SCENARIOS = [
    healthy(
        "sqlite3, a batch of rows each second",
        steps("sqlite3 $OUT/db 'insert into rows select randomblob(100) from generate_series(1, 200)'"),
        _SQLITE,
    ),
    healthy(
        "pg_dump over a slow link",
        "pg_dump -h 127.0.0.1 -p $PORT -U postgres -f $OUT/dump.sql",
        POSTGRES,
        f'{PSQL} -c "{_ROWS}"',
        link(),
    ),
    stuck(
        "psql waits for a table lock",
        f"{PSQL} -e -c 'alter table rows add note text'",
        POSTGRES,
        f"{PSQL} -c 'create table rows (n int)'",
        rf"""{PSQL} -c begin -c 'lock rows' -c '\! touch $OUT/held; sleep 600' &""",
        _HELD,
    ),
    stuck(
        "sqlite3 retried while the database is locked",
        "until sqlite3 $OUT/db 'insert into rows values (1)'; do sleep 1; done",
        _SQLITE,
        "sqlite3 $OUT/db 'begin exclusive' '.shell touch $OUT/held; sleep 600' &",
        _HELD,
    ),
    stuck("until pg_isready", "until pg_isready -h 127.0.0.1 -p $PORT; do sleep 1; done"),
]
