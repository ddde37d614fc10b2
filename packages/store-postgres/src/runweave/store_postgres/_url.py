"""Sorts a URL's options into those for the driver, the server's settings and those refused."""

import math
import os
import re
import shlex
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlencode, urlsplit

from runweave.core import InvalidInput, StorageError

_SECRET = ("password", "sslpassword")
_FOR_DRIVER = {
    *_SECRET, "host", "port", "dbname", "database", "user", "passfile", "service", "sslmode",
    "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslnegotiation", "ssl_min_protocol_version",
    "ssl_max_protocol_version", "target_session_attrs", "krbsrvname", "gsslib",
    "application_name", "client_encoding",  # start-up parameters that every pooler passes on
}  # fmt: skip
_CHOICES = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "channel_binding": ("disable", "prefer", "require"),
    "gssencmode": ("disable", "prefer"),
    "pgbouncer": ("true", "false"),
}


@dataclass(slots=True, repr=False)
class Target:
    """How to connect to what a URL names."""

    dsn: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    """The server's settings, such as `search_path`."""
    connect_timeout: float | None = None
    tls: ssl.SSLContext | None = None
    """Set where the system's certificate authorities are to be trusted."""
    wants_binding: bool = False
    pooled: bool = False
    unnameable: set[str] = field(default_factory=set)
    """Options that follow a password, and so may be a part of it with an unescaped `&`."""


def without_secrets(url: str, of: str = "store") -> str:
    """Give a URL without its password and options, or raise `InvalidInput` if it is malformed."""
    with suppress(ValueError):
        parts = urlsplit(url)
        # An unescaped /, ?, # or @ would put a part of the password where it is not known as one.
        clear = url.count("@") == parts.netloc.count("@") <= 1 and "#" not in url
        if parts.scheme in ("postgres", "postgresql") and clear:
            login, at, hosts = parts.netloc.rpartition("@")
            if re.fullmatch(r"((\[[^]]*]|[^:,]*)(:\d*)?(,|$))*+", hosts):
                return f"{parts.scheme}://{login.partition(':')[0]}{at}{hosts}{parts.path}"
    raise InvalidInput(
        f"The {of}'s URL must have the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with "
        "each of @ / ? # [ ] in a name or password percent-encoded."
    )


def refused(store: str, option: str, why: str) -> StorageError:
    """Give the error for one of a URL's options. It never has the value, which may be secret."""
    return StorageError(f"{store} cannot use {option} among the URL's options: {why}.")


def parse(url: str, store: str) -> Target:
    """Read a URL's options. Raises `StorageError`, naming one that cannot be honoured."""
    base, _, query = url.partition("?")
    if not all("=" in part for part in query.split("&") if part):
        raise refused(store, "a name with no value", "write each as NAME=VALUE")
    options, target = dict(parse_qsl(query)), Target()
    names = list(options)
    if secrets := [at for at, name in enumerate(names) if name in _SECRET]:
        target.unnameable = set(names[secrets[0] :])
    for name, choices in _CHOICES.items():
        if options.get(name, choices[0]) not in choices:
            raise refused(store, f"`{name}`", f"it must be one of {', '.join(choices)}")
    options.pop("gssencmode", None)  # neither of its choices asks for anything
    target.pooled = options.pop("pgbouncer", None) == "true"
    target.wants_binding = options.pop("channel_binding", None) == "require"
    target.connect_timeout = _seconds(options.pop("connect_timeout", "0"), store)
    target.settings, for_proxy = _split_switches(options.pop("options", ""), store)
    target.tls = _choose_tls(options, target.wants_binding, store)
    target.settings |= {name: options[name] for name in options if name not in _FOR_DRIVER}
    kept = {name: options[name] for name in options if name in _FOR_DRIVER}
    kept = {"application_name": "runweave"} | kept | ({"options": for_proxy} if for_proxy else {})
    target.dsn = f"{base}?{urlencode(kept)}"
    return target


def _seconds(text: str, store: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(seconds := float(text)):
            return seconds if seconds > 0 else None
    raise refused(store, "`connect_timeout`", "it must be a number of seconds")


def _split_switches(switches: str, store: str) -> tuple[dict[str, str], str]:
    """Split libpq's `options` into settings and the rest, such as a proxy's `endpoint=NAME`."""
    words = shlex.shlex(switches, posix=True)
    words.whitespace_split, words.quotes, words.commenters = True, "", ""
    settings, rest = {}, []
    try:
        for word in words:
            word += next(words, "") if word == "-c" else ""
            if found := re.fullmatch(r"(?:-c|--)([^=]+)=(.*)", word):
                settings[found[1].replace("-", "_")] = found[2]
            else:
                rest.append(word)
    except ValueError:
        raise refused(store, "`options`", "it ends in a backslash") from None
    return settings, " ".join(rest)


def _choose_tls(options: dict[str, str], wants_binding: bool, store: str) -> ssl.SSLContext | None:
    """Set `sslmode` in `options`, and give a context if it is to trust the system's authorities.

    The driver has no channel binding. Checking the server's certificate and name keeps out the
    same attacker, one who sits between the two ends, so that is done in its place.
    """
    roots = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    if wants_binding or roots == "system":
        if options.get("sslmode") == "disable":
            option = "`channel_binding`" if wants_binding else "`sslrootcert`"
            raise refused(store, option, "it needs TLS, which sslmode=disable turns off")
        options["sslmode"] = "verify-full"
    if roots is None and not os.path.exists(os.path.expanduser("~/.postgresql/root.crt")):
        roots = "system"
    if roots != "system" or options.get("sslmode") != "verify-full":
        return None
    context = ssl.create_default_context()
    context.set_alpn_protocols(["postgresql"])  # which sslnegotiation=direct requires
    if certificate := options.get("sslcert"):
        try:
            context.load_cert_chain(
                certificate, options.get("sslkey"), options.get("sslpassword", "")
            )
        except OSError:
            raise refused(store, "`sslcert`", "it or its `sslkey` cannot be read") from None
    return context
