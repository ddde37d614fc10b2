"""Makes connections, and gives them the store's settings, directly or through a pooler.

A pooler such as PgBouncer refuses settings as start-up parameters, and may give each transaction
to another server process. So behind one, every statement runs in a transaction that makes the
settings for itself, and none is prepared by name. Nothing is left on the server's connection.
"""

import re
import ssl
from contextlib import nullcontext, suppress
from typing import Any

import asyncpg

from runweave.core import StorageError
from runweave.core.extend import ReadOnly

from ._url import parse, refused

_SETTINGS = {
    # A frozen process must not keep its locks from the one that takes over its lease.
    "idle_in_transaction_session_timeout": "5s",
    # A plan that was made while the tables were small would scan them once they are large.
    "plan_cache_mode": "force_custom_plan",
    "jit": "off",
}
# A commit of one statement costs more to plan than to run. It finds each row by a key, so its plan
# can be kept, if that does not scan a table for being small today.
_KEEP_PLANS = {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off"}
PLAN_AFRESH = "SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_seqscan = on"
"""Undoes that for one transaction."""
# Rows must be read after the locks are won, which a stricter level's snapshot prevents.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_TYPES = "SELECT $1::int8[], $2::float8[], $3::text[], ARRAY(SELECT (1, 1))"
# By SQLSTATE: unknown, a bad name, a bad value, fixed at the server's start, and not permitted.
_BAD_SETTING = ("42704", "42602", "22023", "55P02", "42501")
_BEYOND_HELP = 86_400.0  # the store's own timeout comes first


class Connector:
    """Connects to what a URL names, and finds out whether that is a pooler."""

    def __init__(self, url: str, store: str) -> None:
        self._target = parse(url, store)
        self._store = store
        self._has_connected = False
        self.pooled = self._target.pooled
        self._settings = _SETTINGS | self._target.settings
        self._begin_pooled = f"{_BEGIN}; {_apply(self._settings, local=True)}"

    @property
    def begin(self) -> str:
        """The SQL that opens a transaction."""
        return self._begin_pooled if self.pooled else _BEGIN

    async def pool(self, size: int) -> asyncpg.Pool:
        """Give a pool that connects when it must."""
        return await asyncpg.create_pool(
            min_size=0, max_size=size, connect=self.connect, reset=_skip_reset
        )

    async def connect_for_commits(self) -> asyncpg.Connection:
        """Give a connection that keeps its plans, unless a pooler would hand them to others."""
        db = await self.connect()
        try:
            if not self.pooled:
                await db.execute(_apply(_KEEP_PLANS, local=False))
        except BaseException:
            db.terminate()
            raise
        return db

    async def connect(self, *_: object, **__: object) -> asyncpg.Connection:
        """Give a connection that is ready for use. The pool's arguments are ignored."""
        pooled = self.pooled
        with ReadOnly.reconnecting() if self._has_connected else nullcontext():
            db = await self._open(statement_cache_size=0 if pooled else 100)
        self._has_connected = True
        try:
            if pooled or await _is_direct(db):
                await self._set_up(db, pooled)
                return db
            self.pooled = True
            await db.close()
        except BaseException:
            db.terminate()
            raise
        return await self.connect()

    async def apply_settings(self, db: asyncpg.Connection) -> None:
        """Give the settings to a transaction that was not opened with `begin`."""
        if self.pooled:
            await db.execute(_apply(self._settings, local=True))

    async def fetch(self, db: asyncpg.Connection, sql: str, *args: object) -> list[Any]:
        """Give the rows of one statement, which sees the store's settings."""
        if not self.pooled:
            return list(await db.fetch(sql, *args))
        await db.execute(self.begin)
        rows = await db.fetch(sql, *args)
        await db.execute("COMMIT")
        return list(rows)

    async def _open(self, statement_cache_size: int) -> asyncpg.Connection:
        target = self._target
        try:
            return await asyncpg.connect(
                target.dsn,
                ssl=target.tls,
                timeout=target.connect_timeout or _BEYOND_HELP,
                statement_cache_size=statement_cache_size,
            )
        except TimeoutError:
            raise ConnectTimeout from None
        except ssl.SSLCertVerificationError as error:
            fault = f"has a certificate that cannot be trusted ({error.verify_message})."
            advice = "Check the host's name, or give its authority's file as `sslrootcert`."
        except ConnectionError as error:
            if "rejected SSL upgrade" not in str(error):
                raise
            fault, advice = "does not offer TLS.", "Turn it on there, or change `sslmode`."
        if target.wants_binding:
            advice += (
                " `channel_binding=require` is met by checking the certificate; with "
                "`channel_binding=prefer`, `sslmode` alone decides."
            )
        raise StorageError(f"{self._store} {fault} {advice}")

    async def _set_up(self, db: asyncpg.Connection, pooled: bool) -> None:
        with suppress(_BadSetting):
            if not pooled:
                return await _set(db, _apply(self._settings, local=False))
            await _set(db, self.begin)
            # The driver changes a setting as it first looks up a type, which this rolls back.
            await db.fetch(_TYPES, [], [], [])
            await db.execute("ROLLBACK")
            return None
        raise await self._find_refused(db)

    async def _find_refused(self, db: asyncpg.Connection) -> StorageError:
        option = "a setting"
        if db.is_in_transaction():
            await db.execute("ROLLBACK")
        for name, value in self._target.settings.items():
            try:
                await _set(db, _apply({name: value}, local=True))
            except _BadSetting:
                shown = name not in self._target.unnameable and re.fullmatch(r"[\w.-]+", name)
                option = f"`{name}`" if shown else "one that follows the password"
                break
        why = "the server has no such setting, or refuses its value. Correct or remove it"
        return refused(self._store, option, why)


class ConnectTimeout(TimeoutError):
    """The URL's `connect_timeout` has passed."""


class _BadSetting(Exception):
    pass


async def _skip_reset(db: asyncpg.Connection) -> None:
    """Skip the pool's reset after each use: the store leaves no session state."""


async def _is_direct(db: asyncpg.Connection) -> bool:
    """Say whether the server's process is the one that greeted us. A pooler makes up its id."""
    found: str = await db.execute(f"SELECT WHERE pg_backend_pid() = {db.get_server_pid()}")
    return found == "SELECT 1"


async def _set(db: asyncpg.Connection, sql: str) -> None:
    try:
        await db.execute(sql)
    except asyncpg.PostgresError as error:
        if error.sqlstate in _BAD_SETTING:
            raise _BadSetting from None
        raise


def _apply(settings: dict[str, str], *, local: bool) -> str:
    """Give the SQL that makes settings, and makes commits wait for the disk whatever they say."""
    calls = (f"set_config({quoted(name)}, {quoted(settings[name])}, {local})" for name in settings)
    return (
        f"SELECT {', '.join(calls)}; SELECT set_config('synchronous_commit', 'on', {local})"
        " WHERE current_setting('synchronous_commit') = 'off'"
    )


def quoted(value: str) -> str:
    """Quote text for a batch of statements, which can take no parameters."""
    return "E'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
