"""Turning a Python function into object code that needs nothing of numba's when it runs."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding

from evenscore.core.compiled.object_code import ENTRY, ArgumentType, is_float, target_machine

# NumPy's C interface fixes where an array keeps these, after the header that every Python object has.
_DATA, _SHAPE, _STRIDES = (object.__basicsize__ + offset for offset in (0, 16, 24))

# In place of numba's allocator, for scratch arrays. A block begins with its count of references, and its
# fourth word points to the data.
_ALLOCATOR = """
declare ptr @malloc(i64)
declare void @free(ptr)
define ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment) {
  %padded = add i64 %size, 128
  %block = call ptr @malloc(i64 %padded)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %done, label %fill
fill:
  store i64 1, ptr %block
  %unaligned = getelementptr i8, ptr %block, i64 128
  %data = call ptr @llvm.ptrmask.p0.i64(ptr %unaligned, i64 -64)
  %field = getelementptr ptr, ptr %block, i64 3
  store ptr %data, ptr %field
  br label %done
done:
  ret ptr %block
}
define void @NRT_MemInfo_call_dtor(ptr %block) {
  call void @free(ptr %block)
  ret void
}
"""


def translate(function: Callable[..., Any], types: tuple[ArgumentType, ...]) -> bytes:
    """Compile a function for these arguments. Its entry takes arrays as Python objects.

    Return no bytes if it cannot do without numba's own library, as when it reshapes an array.
    """
    if binding.llvm_version_info < (17,):  # Older ones spell pointers otherwise.
        return b""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(function, **options)
    signature = tuple(map(_numba_type, types))
    dispatcher.compile(signature)
    name = dispatcher.overloads[signature].fndesc.mangled_name
    module = binding.parse_assembly(dispatcher.inspect_llvm(signature))
    parameters = [str(parameter.type) for parameter in module.get_function(name).arguments]
    if not (entry := _entry(name, parameters, types)):
        return b""
    module.link_in(binding.parse_assembly(_ALLOCATOR + entry))
    module.verify()
    for needed in module.functions:
        if needed.is_declaration and needed.name.startswith(("NRT_", "numba", "Py", "_Py")):
            return b""
        if not needed.is_declaration and needed.name != ENTRY:
            needed.linkage = "internal"
    content: bytes = target_machine().emit_object(module)
    return content


def _numba_type(kind: ArgumentType) -> Any:
    if isinstance(kind, tuple):
        dtype, dimensions, contiguous = kind
        return numba.types.Array(numba.from_dtype(dtype), dimensions, "C" if contiguous else "A")
    return numba.float64 if is_float(kind) else numba.int64


def _entry(name: str, parameters: list[str], types: tuple[ArgumentType, ...]) -> str:
    """Write a function that takes arrays apart into the fields that numba passes, and returns the status."""
    lines = ["%result = alloca ptr", "%exception = alloca ptr"]
    own, passed = [], ["ptr %result", "ptr %exception"]

    def computed(instruction: str) -> str:
        lines.append(f"%v{len(lines)} = {instruction}")
        return f"%v{len(lines) - 1}"

    def read(kind: str, base: str, offset: int) -> str:
        return computed(f"load {kind}, ptr " + computed(f"getelementptr i8, ptr {base}, i64 {offset}"))

    for position, kind in enumerate(types):
        argument = f"%a{position}"
        if not isinstance(kind, tuple):
            own.append(f"{'double' if is_float(kind) else 'i64'} {argument}")
            passed.append(own[-1])
            continue
        own.append(f"ptr {argument}")
        shape, strides = (
            [read("i64", read("ptr", argument, field), 8 * axis) for axis in range(kind[1])]
            for field in (_SHAPE, _STRIDES)
        )
        size = "1"
        for length in shape:
            size = computed(f"mul i64 {size}, {length}")
        passed += ["ptr null", "ptr null", f"i64 {size}", f"i64 {kind[0].itemsize}"]
        passed += [f"ptr {read('ptr', argument, _DATA)}", *(f"i64 {each}" for each in shape + strides)]

    if [each.split()[0] for each in passed] != parameters:
        return ""  # This numba passes arrays in another way.
    lines.append("ret i32 " + computed(f'call i32 @"{name}"({", ".join(passed)})'))
    declared = f'declare i32 @"{name}"({", ".join(parameters)})'
    return "\n".join([declared, f"define i32 @{ENTRY}({', '.join(own)}) {{", *lines, "}"])
