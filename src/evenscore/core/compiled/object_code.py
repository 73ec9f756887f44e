"""One function's machine code: where it is kept, and how it is called."""

import ctypes
import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import llvmlite
import numpy as np

ArgumentType: TypeAlias = tuple[np.dtype[Any], int, bool] | type
"""An array's dtype, dimensions and whether it is C-contiguous, or a number's type."""

ENTRY = "entry"
_DIGEST_BYTES = 32


def is_float(kind: type) -> bool:
    """Say whether a number is passed as a 64-bit float. Any other is passed as a 64-bit integer."""
    if not issubclass(kind, int | float | np.integer | np.floating):
        raise TypeError(f"Compiled code takes arrays and numbers, and was given a {kind.__name__}.")
    return issubclass(kind, float | np.floating)


@cache
def processor() -> tuple[str, str, str]:
    """Name this machine's platform, its processor and that one's instruction sets."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return (
        binding.get_process_triple(),
        binding.get_host_cpu_name(),
        binding.get_host_cpu_features().flatten(),
    )


def target_machine() -> Any:
    from llvmlite import binding

    triple, name, features = processor()
    target = binding.Target.from_triple(triple)
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(name, features, opt=3, reloc=relocation, jit=True)


class ObjectCode:
    """Names the code by all that it depends on, so that a stale or foreign file is never found."""

    def __init__(self, function: Callable[..., Any], types: tuple[ArgumentType, ...]) -> None:
        self._name, self._types = function.__name__, types
        source = Path(function.__code__.co_filename)
        constants = [function.__globals__.get(name) for name in function.__code__.co_names]
        facts = (
            [path.read_bytes() for path in (source, Path(__file__).with_name("translation.py"))],
            [constant for constant in constants if isinstance(constant, int | float)],
            (function.__code__.co_firstlineno, types, processor(), llvmlite.__version__, sys.version),
        )
        name = f"{source.stem}.{self._name}.{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}.o"
        user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        folders = [source.with_name("__pycache__"), Path(user_cache, "evenscore", "compiled")]
        chosen = os.environ.get("NUMBA_CACHE_DIR")
        self._paths = [folder / name for folder in ([Path(chosen)] if chosen else folders)]

    def read(self) -> bytes | None:
        """Return the code that an earlier process kept, if it is whole."""
        for path in self._paths:
            with suppress(OSError):
                stored = path.read_bytes()
                if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                    return stored[_DIGEST_BYTES:]
        return None

    def keep(self, content: bytes) -> None:
        """Write the code to the first folder that allows it, if any does."""
        for path in self._paths:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(hashlib.sha256(content).digest() + content)
                return

    def load(self, content: bytes) -> Callable[..., None]:
        from llvmlite import binding

        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
        engine.add_object_file(binding.ObjectFileRef.from_data(content))
        engine.finalize_object()
        address, name = engine.get_function_address(ENTRY), self._name
        engine.detach()  # The code stays until the process ends, since a thread may be running it then.
        kinds = [
            ctypes.py_object
            if isinstance(kind, tuple)
            else ctypes.c_double
            if is_float(kind)
            else ctypes.c_int64
            for kind in self._types
        ]
        entry = ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(address)

        def call(*arguments: Any) -> None:
            if entry(*arguments):
                raise RuntimeError(f"The compiled function {name} raised an error, or ran out of memory.")

        return call
