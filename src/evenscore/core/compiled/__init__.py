"""Running numerical loops as machine code, without making a short job wait for a compiler.

numba translates a function once. The result stands alone and is kept on disk, so later processes load it in
a few milliseconds and never import numba.
"""

import threading
import time
from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast

import numpy as np

from evenscore.core.compiled.object_code import ArgumentType, ObjectCode

Function = TypeVar("Function", bound=Callable[..., Any])

_COMPILING = threading.Lock()
_patience = 0.7  # Seconds in a NumPy equivalent, after which compiling is likely to pay.


def compiled(function: Function) -> Function:
    """Compile a function on first use, to run without the GIL.

    Its arguments are arrays and numbers, given by position. If it is annotated ``-> None``, and so writes
    its results into its arguments, later processes run it without numba. It checks no bounds.
    """
    return cast(Function, Compiled(function))


def compiled_when_worthwhile(equivalent: Function) -> Callable[[Function], Function]:
    """Like ``compiled``, but until the code is on disk, short jobs run a NumPy ``equivalent``.

    The two must give the same bits.
    """
    return lambda function: cast(Function, Compiled(function, equivalent))


def compile_on_first_use() -> None:
    """Give up the NumPy equivalents. A server calls this before it warms up, so that no request compiles."""
    global _patience
    _patience = 0.0


class Compiled:
    """A function, and its machine code for each combination of argument types that it has met."""

    def __init__(self, function: Callable[..., Any], equivalent: Callable[..., Any] | None = None) -> None:
        update_wrapper(self, function)
        self.function, self.equivalent = function, equivalent
        self._loaded: dict[tuple[ArgumentType, ...], Callable[..., Any]] = {}
        self._uncompiled: set[tuple[ArgumentType, ...]] = set()
        self._seconds_in_equivalent = 0.0

    def __call__(self, *arguments: Any) -> Any:
        return self.resolve(arguments)(*arguments)

    def __reduce__(self) -> str:
        return self.function.__name__

    def resolve(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        """Return what to call with arguments of these types."""
        types = tuple(
            [(a.dtype, a.ndim, a.flags.c_contiguous) if type(a) is np.ndarray else type(a) for a in arguments]
        )
        return self._loaded.get(types) or self._prepare(types)

    def _prepare(self, types: tuple[ArgumentType, ...]) -> Callable[..., Any]:
        if self.function.__annotations__.get("return", Any) is not None:
            return self._loaded.setdefault(types, self._dispatcher)
        can_wait = self.equivalent is not None and self._seconds_in_equivalent < _patience
        if can_wait and types in self._uncompiled:
            return self.run_equivalent
        with _COMPILING:
            if types not in self._loaded:
                code = ObjectCode(self.function, types)
                content = code.read()
                if content is None and can_wait:
                    self._uncompiled.add(types)
                    return self.run_equivalent
                if content is None:
                    from evenscore.core.compiled.translation import translate

                    content = translate(self.function, types)
                    code.keep(content)
                self._loaded[types] = code.load(content) if content else self._dispatcher
        return self._loaded[types]

    def run_equivalent(self, *arguments: Any) -> None:
        assert self.equivalent is not None
        start = time.thread_time()
        self.equivalent(*arguments)
        self._seconds_in_equivalent += time.thread_time() - start

    @cached_property
    def _dispatcher(self) -> Callable[..., Any]:
        """Leave to numba a function that returns a value, or that calls numba's own library."""
        import numba

        try:
            return cast(Callable[..., Any], numba.njit(self.function, nogil=True, cache=True))
        except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
            return cast(Callable[..., Any], numba.njit(self.function, nogil=True))


class Prepared:
    """A compiled function with its first arguments given, for calls in which a microsecond counts.

    Types are looked at only once, so every call must pass the same types as the first.
    """

    def __init__(self, function: Callable[..., None], *first: Any) -> None:
        self._function, self._first = cast(Compiled, function), first
        self._code: Callable[..., Any] | None = None

    def __call__(self, *rest: Any) -> None:
        if (code := self._code) is None:
            code = self._function.resolve((*self._first, *rest))
            self._code = None if code == self._function.run_equivalent else code
        code(*self._first, *rest)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_code": None}
