"""Numba decorators for the inner loops, and a prefetch intrinsic. No other module imports Numba."""

import pickle
import sys
import zlib
from collections.abc import Callable
from typing import Any, cast

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, serialize
from numba.core.compiler import CompileResult
from numba.extending import intrinsic

from hnstream.kernel_cache import KernelFiles

_CACHE_LINE_BYTES = 64
# Kernels never allocate, so Numba's reference counting (`_nrt`) can be disabled. It would cost more
# than the arithmetic whenever one kernel passes arrays to another.
_OPTIONS = {
    "_nrt": False,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
}
_TOOLCHAIN_VERSION = f"{sys.version} {numba.__version__} {llvmlite.__version__} {np.__version__}"


class _KernelCache:
    """Replaces Numba's cache, which ignores a change to a callee in another file, and which
    raises at import if no directory is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._files = KernelFiles(function.__module__, function.__qualname__, _TOOLCHAIN_VERSION)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for contents in self._files.read_variant(_describe_variant(signature, context)):
            if zlib.crc32(pickled := contents[4:]).to_bytes(4) == contents[:4] and pickled:
                return CompileResult._rebuild(context, *pickle.loads(pickled))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # Those are addresses in this process.
            pickled = serialize.dumps(result._reduce())
            variant = _describe_variant(signature, result.target_context)
            self._files.write_variant(variant, zlib.crc32(pickled).to_bytes(4) + pickled)


def _describe_variant(signature: Any, context: Any) -> str:
    return f"{list(map(str, signature))} {context.codegen().magic_tuple()}"


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    if not function.__closure__:  # The sources do not determine a closure's values.
        dispatcher._cache = _KernelCache(function)
    return cast(F, dispatcher)


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call, and inline it into each caller."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(forceinline=True, **wrappers, **_OPTIONS)(function))


def _define_prefetch(_: Any, array_type: Any, index_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder, arguments[0])
        item = cgutils.get_item_pointer(context, builder, array_type, array, [arguments[1]])
        start = builder.bitcast(item, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [start.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # Read, keep in cache, data.
        item_size = context.get_abi_sizeof(context.get_data_type(array_type.dtype))
        for offset in sorted({*range(0, item_size, _CACHE_LINE_BYTES), max(item_size - 8, 0)}):
            builder.call(function, [builder.gep(start, [cgutils.intp_t(offset)]), *flags])

    return numba.void(array_type, numba.intp), generate_code


prefetch: Callable[[Any, int], None] = intrinsic(_define_prefetch)
"""In a kernel, start loading `array[index]` into the cache. An index out of bounds is safe.

The nodes of a large pool exceed every cache, so a pass over games is bound by memory latency.
"""
