from tests.cli.driver import cli

__all__ = ["cli"]
