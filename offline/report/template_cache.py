"""Keeping compiled templates between runs, since compiling them takes longer than filling them."""

from contextlib import suppress

import jinja2
from jinja2.bccache import Bucket


class _Cache(jinja2.FileSystemBytecodeCache):
    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):  # A full disk must not cost a report.
            super().dump_bytecode(bucket)


def template_cache() -> jinja2.BytecodeCache | None:
    """Use Jinja's private folder for this user, if there can be one. A changed template is compiled again."""
    with suppress(OSError, RuntimeError):
        return _Cache(pattern=f"evenscore-{jinja2.__version__}-%s.cache")
    return None
