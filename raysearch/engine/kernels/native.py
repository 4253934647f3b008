"""Compile and cache native functions, which take only integers and are called by address.

numba optimizes a callee again inside each of its callers. A call by address is compiled once.
An address of data counts 4-byte elements, not bytes, so that offsets and strides add to it.
"""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.extending import intrinsic
from torch import Tensor

JIT_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # Nothing is allocated.
}
ELEMENT_BYTES = 4


def get_address(tensor: Tensor) -> int:
    return tensor.data_ptr() // ELEMENT_BYTES


@cache
def compile_function(function: Any) -> Callable:
    """Compile a numba function for calls from Python. It may not allocate."""
    name = _build_cache_name(function)
    copy = FunctionType(function.__code__, function.__globals__, name)
    copy.__qualname__ = name
    _enable_caching(compiled := numba.njit(**JIT_OPTIONS, nogil=True)(copy))
    return compiled


@cache
def compile_native(emit: Callable[..., None], *settings: object) -> CFunc:
    """Compile the LLVM IR of `emit(*settings, builder, *arguments)` as a function of `arguments`.

    The result's `address` is for `call_native`, and Python can call its `ctypes`.
    """
    name, emit_body = _build_cache_name(emit, *settings), partial(emit, *settings)
    _, *parameters = inspect.signature(emit_body).parameters
    source = "def {0}({1}): run_body(({1},))".format(name, ", ".join(parameters))
    namespace = {"__name__": __name__, "run_body": _define_intrinsic(emit_body)}
    exec(compile(source, __file__, "exec"), namespace)
    signature = (numba.int64,) * len(parameters), numba.void
    _enable_caching(compiled := CFunc(namespace[name], signature, {}, JIT_OPTIONS))
    compiled.compile()
    return compiled


def _build_cache_name(function: Callable, *settings: Any) -> str:
    """Return a name that identifies the compiled code.

    numba's disk cache does not notice a change in another file, and concurrent writers can mix up
    the specializations of one function. So each specialization gets its own name.
    """
    parts = [
        (part.__name__, Path(inspect.getfile(part)).read_bytes()) if callable(part) else part
        for part in (function, *settings)
    ]
    digest = hashlib.sha256(repr((parts, _hash_environment())).encode())
    return f"{function.__name__}_{digest.hexdigest()[:16]}"


@cache
def _hash_environment() -> str:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    version = sources, numba.__version__, sorted(torch.cpu.get_capabilities().items())
    return hashlib.sha256(repr(version).encode()).hexdigest()


def _enable_caching(compiled: Any) -> None:
    with suppress(RuntimeError):  # A read-only container has no cache directory.
        compiled.enable_caching()


def emit_pointer(builder: ir.IRBuilder, address: ir.Value, element: ir.Type) -> ir.Value:
    return builder.inttoptr(builder.mul(address, address.type(ELEMENT_BYTES)), element.as_pointer())


def _define_pointer_cast(dtype: Any) -> Any:
    @intrinsic
    def cast_address(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
            return emit_pointer(builder, arguments[0], context.get_data_type(dtype))

        return numba.types.CPointer(dtype)(numba.int64), emit

    return cast_address


view_floats, view_integers = _define_pointer_cast(numba.float32), _define_pointer_cast(numba.int32)


def _define_intrinsic(emit_body: Callable[..., object]) -> Any:
    """Return a numba function of one nested tuple of integers, whose code `emit_body` emits."""

    @intrinsic
    def run_body(_: Any, values: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
            emit_body(builder, *_flatten_tuple(builder, arguments[0]))
            return context.get_dummy_value()

        return numba.void(values), emit

    return run_body


def _flatten_tuple(builder: ir.IRBuilder, value: ir.Value) -> list[ir.Value]:
    if isinstance(value.type, ir.IntType):
        return [value]
    parts = cgutils.unpack_tuple(builder, value)
    return [integer for part in parts for integer in _flatten_tuple(builder, part)]


@_define_intrinsic
def call_native(builder: ir.IRBuilder, address: ir.Value, *arguments: ir.Value) -> None:
    """Call the result of `compile_native` at `address`."""
    function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, function_type.as_pointer()), arguments)
