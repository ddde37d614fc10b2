"""Makes the import of a package that is not installed name the extra that brings it."""

import sys

_EXTRAS = {
    f"runweave.{package}": package.removeprefix("store_")
    for package in (
        *("workflow", "context", "recipes", "providers", "mcp", "store_sqlite", "store_postgres"),
        *("knowledge", "service", "serve", "temporal", "otel", "testkit", "eval", "ops", "cli"),
    )
}


class MissingExtra:
    """The last finder on `sys.meta_path`, so it is asked only about what the others lack."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        """Raise for an import. A mere probe, such as `importlib.util.find_spec`, gets None."""
        if name in _EXTRAS and _importing():
            raise ModuleNotFoundError(
                f"No module named {name!r}. Install runweave[{_EXTRAS[name]}].", name=name
            )


def _importing() -> bool:
    asker = sys._getframe(2).f_back
    return asker is not None and asker.f_code.co_name == "_find_and_load_unlocked"
