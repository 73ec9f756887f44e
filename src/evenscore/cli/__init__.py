"""The ``evenscore`` command. Each command imports what it needs when it runs, so that help is instant."""

from evenscore.cli.root import main

__all__ = ["main"]
