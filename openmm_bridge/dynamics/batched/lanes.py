"""Value types that let a kernel read as scalar code while it works on sixteen replicas.

| Type | Holds | Supports |
|---|---|---|
| Lanes | a float32 per replica | + − * /, < >, mixed freely with scalars |
| Vector | three Lanes | + − *, component by component, with Lanes and scalars too |
| Bits | a uint32 per replica | + & ^ \\| << >> |
| Mask | a boolean per replica | `where`, `anywhere` |
| Rows, Vectors | a pointer to Lanes or to Vectors | indexing, and + to move the pointer |

All of it is target-independent LLVM IR: a processor with narrower registers uses several for each value.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from openmm_bridge.dynamics.batched.compiling import generated

WIDTH = 16

# For annotations: these values exist only inside compiled code.
Lanes = Any
Vector = Any
Bits = Any
Rows = Any
Vectors = Any

_I32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(_I32, WIDTH)
_BOOLEANS = ir.VectorType(ir.IntType(1), WIDTH)
_LAYOUTS = {
    "Lanes": _FLOATS,
    "Vector": ir.ArrayType(_FLOATS, 3),
    "Bits": _INTEGERS,
    "Mask": _BOOLEANS,
    "Rows": _FLOATS.as_pointer(),
    "Vectors": ir.ArrayType(_FLOATS, 3).as_pointer(),
}


class _LaneType(types.Type):
    pass


@register_model(_LaneType)
class _LaneModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LaneType) -> None:
        super().__init__(manager, kind, _LAYOUTS[kind.name])


LANES, VECTOR, BITS, MASK, ROWS, VECTORS = (_LaneType(name) for name in _LAYOUTS)
_ELEMENTS = {ROWS: LANES, VECTORS: VECTOR}


def _splat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, _I32(0)), empty, _INTEGERS([0] * WIDTH))


def _parts(builder: Any, value: Any) -> list[Any]:
    """The three components of a Vector, or any other value three times."""
    return cgutils.unpack_tuple(builder, value, 3) if value.type == _LAYOUTS["Vector"] else [value] * 3


def _call(builder: Any, name: str, result: Any, *values: Any, flags: tuple[str, ...] = ()) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [v.type for v in values]), name)
    return builder.call(function, values, fastmath=flags)


def _lowering(emit: Callable[..., Any], scalar: Any) -> Callable[..., Any]:
    """Turn emit(builder, *values) into Numba's form, with numbers cast to `scalar` and copied to every lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        spread = [
            _splat(builder, context.cast(builder, value, kind, scalar)) if isinstance(kind, types.Number) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *spread)

    return lower


def _declare(function: Any, result: Callable[..., Any]) -> None:
    """Tell Numba that `function` of lane types returns result(*types), where that is not None."""

    class Template(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            kind = result(*arguments) if any(isinstance(a, _LaneType) for a in arguments) else None
            return None if kind is None else kind(*map(types.unliteral, arguments))

    infer_global(function)(Template)


def _binary(name: str, on_floats: str | None, on_bits: str | None) -> None:
    def result(left: Any, right: Any) -> Any:
        if left in _ELEMENTS:
            return left if name == "add" and isinstance(right, types.Integer) else None
        allowed = ([VECTOR, LANES] if on_floats else []) + ([BITS] if on_bits else [])
        return next((kind for kind in allowed if kind in (left, right)), None)

    def floats(builder: Any, left: Any, right: Any) -> Any:
        if left.type == right.type == _FLOATS:
            return getattr(builder, str(on_floats))(left, right, flags=("contract", "nsz"))
        pairs = zip(_parts(builder, left), _parts(builder, right), strict=True)
        return cgutils.pack_array(builder, [floats(builder, *pair) for pair in pairs])

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if signature.return_type in _ELEMENTS:
            return _element(context, builder, signature, values)
        if signature.return_type == BITS:
            emit = _lowering(lambda builder, *pair: getattr(builder, str(on_bits))(*pair), types.uint32)
            return emit(context, builder, signature, values)
        return _lowering(floats, types.float32)(context, builder, signature, values)

    for function in (getattr(operator, name), getattr(operator, "i" + name.rstrip("_"))):
        _declare(function, result)
        _implement(function, lower)


def _implement(function: Any, lower: Callable[..., Any]) -> None:
    for pair in ((_LaneType, _LaneType), (_LaneType, types.Number), (types.Number, _LaneType)):
        lower_builtin(function, *pair)(lower)


def _comparison(function: Any, symbol: str) -> None:
    _declare(function, lambda left, right: MASK)
    _implement(function, _lowering(lambda builder, *pair: builder.fcmp_ordered(symbol, *pair), types.float32))


def _element(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.intp)], inbounds=True)


_binary("add", "fadd", "add")
_binary("sub", "fsub", "sub")
_binary("mul", "fmul", None)
_binary("truediv", "fdiv", None)
_binary("and_", None, "and_")
_binary("or_", None, "or_")
_binary("xor", None, "xor")
_binary("lshift", None, "shl")
_binary("rshift", None, "lshr")
_comparison(operator.lt, "<")
_comparison(operator.gt, ">")
_declare(operator.neg, lambda value: LANES if value == LANES else None)
lower_builtin(operator.neg, _LaneType)(_lowering(lambda builder, value: builder.fneg(value), types.float32))
_declare(operator.getitem, lambda pointer, index: _ELEMENTS.get(pointer))
_declare(operator.setitem, lambda pointer, index, value: types.none if _ELEMENTS.get(pointer) == value else None)


@lower_builtin(operator.getitem, _LaneType, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_element(context, builder, signature, values), align=4)


@lower_builtin(operator.setitem, _LaneType, types.Integer, _LaneType)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[2], _element(context, builder, signature, values), align=4)
    return context.get_dummy_value()


def _primitive(result: Any, count: int, emit: Callable[..., Any]) -> Any:
    """A function of `count` lane values or numbers for kernels to call, given as emit(builder, *values)."""
    lower = _lowering(emit, types.float32)
    typers: dict[int, Callable[..., Any]] = {
        1: lambda typing, a: (result(a), lower),
        2: lambda typing, a, b: (result(a, b), lower),
        3: lambda typing, a, b, c: (result(a, b, c), lower),
    }
    return generated(typers[count])


def _builtin(name: str, count: int) -> Any:
    return _primitive(LANES, count, lambda builder, *values: _call(builder, f"llvm.{name}.v16f32", _FLOATS, *values))


def _rsqrt(builder: Any, value: Any) -> Any:
    # With these flags LLVM uses the processor's estimate and a Newton step, where it has one.
    flags = ("afn", "arcp", "contract", "nsz")
    root = _call(builder, "llvm.sqrt.v16f32", _FLOATS, value, flags=flags)
    return builder.fdiv(_FLOATS([1.0] * WIDTH), root, flags=flags)


def _dot(builder: Any, left: Any, right: Any) -> Any:
    (a, *rest_a), (b, *rest_b) = _parts(builder, left), _parts(builder, right)
    total = builder.fmul(a, b)
    for a, b in zip(rest_a, rest_b, strict=True):
        total = _call(builder, "llvm.fmuladd.v16f32", _FLOATS, a, b, total)
    return total


def _fused(builder: Any, *values: Any) -> Any:
    columns = zip(*(_parts(builder, value) for value in values), strict=True)
    return cgutils.pack_array(builder, [_call(builder, "llvm.fmuladd.v16f32", _FLOATS, *parts) for parts in columns])


def _cross(builder: Any, left: Any, right: Any) -> Any:
    a, b = _parts(builder, left), _parts(builder, right)
    parts = [
        _call(builder, "llvm.fmuladd.v16f32", _FLOATS, a[i], b[j], builder.fneg(builder.fmul(a[j], b[i])))
        for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    return cgutils.pack_array(builder, parts)


def _extreme(symbol: str) -> Any:
    """A NaN in the second argument comes through."""
    return _primitive(LANES, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b))


def _anywhere(builder: Any, mask: Any) -> Any:
    return _call(builder, "llvm.vector.reduce.or.v16i1", ir.IntType(1), mask)


lanes = _primitive(LANES, 1, lambda builder, value: value)
vector = _primitive(VECTOR, 1, lambda builder, value: cgutils.pack_array(builder, [value] * 3))
join = _primitive(VECTOR, 3, lambda builder, *parts: cgutils.pack_array(builder, parts))
vectors = _primitive(VECTORS, 1, lambda builder, rows: builder.bitcast(rows, _LAYOUTS["Vectors"]))
as_rows = _primitive(ROWS, 1, lambda builder, pointer: builder.bitcast(pointer, _LAYOUTS["Rows"]))
fused = _primitive(VECTOR, 3, _fused)  # a × b + c. A product that is used twice would not be fused unasked
dot = _primitive(LANES, 2, _dot)
cross = _primitive(VECTOR, 2, _cross)
sqrt = _builtin("sqrt", 1)
rsqrt = _primitive(LANES, 1, _rsqrt)
absolute = _builtin("fabs", 1)
floor = _builtin("floor", 1)
copysign = _builtin("copysign", 2)
maximum = _extreme(">")
minimum = _extreme("<")
where = _primitive(LANES, 3, lambda builder, mask, a, b: builder.select(mask, a, b))
anywhere = _primitive(types.boolean, 1, _anywhere)
as_bits = _primitive(BITS, 1, lambda builder, value: builder.bitcast(value, _INTEGERS))
from_bits = _primitive(LANES, 1, lambda builder, bits: builder.bitcast(bits, _FLOATS))
from_signed = _primitive(LANES, 1, lambda builder, bits: builder.sitofp(bits, _FLOATS))


def _horner(builder: Any, coefficients: list[Any], x: Any) -> Any:
    total, *rest = reversed(coefficients)
    for coefficient in rest:
        total = _call(builder, "llvm.fmuladd.v16f32", _FLOATS, total, x, coefficient)
    return total


def polynomial(coefficients: Any) -> Any:
    """Return a kernel function that evaluates Σ coefficients[n] xⁿ."""
    constants = [_FLOATS([float(c)] * WIDTH) for c in coefficients]
    return _primitive(LANES, 1, lambda builder, x: _horner(builder, constants, x))


@generated
def series(typing: Any, coefficients: Any, x: Any) -> Any:
    """The same for a tuple of float32 numbers that is known only as the kernel runs."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _horner(builder, [_splat(builder, c) for c in cgutils.unpack_tuple(builder, values[0])], values[1])

    return LANES(coefficients, x), lower


@generated
def rows_of(typing: Any, array: Any) -> Any:
    """The memory of a contiguous float32 array, as Rows."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(context.make_array(array)(context, builder, values[0]).data, _LAYOUTS["Rows"])

    return ROWS(array), lower


@generated
def numbers(typing: Any, rows: Any) -> Any:
    """The memory of Rows as single float32 numbers, for the rare work that goes lane by lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(rows), lower


@generated
def transpose(typing: Any, source: Any, reading: Any, target: Any, writing: Any) -> Any:
    """Transpose a tile of up to 16 × 16 numbers from one Rows to another.

    `reading` and `writing` are (first number, numbers from one line to the next, lines). A line has as many numbers as
    the other side has lines. Nothing outside the tile is touched.
    """

    def lines(builder: Any, rows: Any, layout: Any, length: Any) -> list[tuple[Any, Any]]:
        start, stride, count = cgutils.unpack_tuple(builder, layout, 3)
        base = builder.gep(builder.bitcast(rows, ir.FloatType().as_pointer()), [start])
        found = []
        for line in map(count.type, range(WIDTH)):
            used = builder.trunc(builder.select(builder.icmp_signed("<", line, count), length, length.type(0)), _I32)
            mask = builder.icmp_signed("<", _INTEGERS(list(range(WIDTH))), _splat(builder, used))
            found.append((builder.bitcast(builder.gep(base, [builder.mul(line, stride)]), _LAYOUTS["Rows"]), mask))
        return found

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tile = [
            _call(builder, "llvm.masked.load.v16f32.p0", _FLOATS, pointer, _I32(4), mask, _FLOATS([0.0] * WIDTH))
            for pointer, mask in lines(builder, values[0], values[1], builder.extract_value(values[3], 2))
        ]
        half = WIDTH // 2
        zips = [_INTEGERS([first + k // 2 + WIDTH * (k % 2) for k in range(WIDTH)]) for first in (0, half)]
        for _ in range(4):  # each perfect shuffle moves one bit of the line number into the lane number
            tile = [builder.shuffle_vector(tile[k], tile[k + half], order) for k in range(half) for order in zips]
        targets = lines(builder, values[2], values[3], builder.extract_value(values[1], 2))
        for line, (pointer, mask) in zip(tile, targets, strict=True):
            _call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), line, pointer, _I32(4), mask)
        return context.get_dummy_value()

    layout = types.UniTuple(types.intp, 3)
    return types.none(source, layout, target, layout), lower
