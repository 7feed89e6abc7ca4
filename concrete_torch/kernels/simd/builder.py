"""Emits the LLVM IR of one kernel from Python expressions.

`Value` has the operators and method names of `torch.Tensor`, so an elementwise formula is written
once for both. Scalars and Python numbers broadcast to vectors. A size may be a Python `int`, which
becomes a constant, or a `Value`, which is read at run time.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count
from math import e, log2

import numpy as np

INDEX, BOOL = "i64", "i1"
BIT_COUNTS = {"float": 32, "double": 64, "i64": 64, "i32": 32, "i16": 16, "i8": 8, "i1": 1}
FLOAT_TYPES = ("float", "double")
_MAX_EXPONENTS = {"float": 86.0, "double": 707.0}

type Operand = Value | float
type Index = Value | int


@cache
def _fit_exp2(degree: int) -> list[float]:
    """The coefficients of 2^x on [-1/2, 1/2], interpolated at Chebyshev nodes."""
    series = np.polynomial.Chebyshev.interpolate(np.exp2, degree, [-0.5, 0.5])
    return [1.0, *series.convert(kind=np.polynomial.Polynomial).coef[1:].tolist()]


def _define_operator(
    float_opcode: str, integer_opcode: str, *, reflected: bool = False
) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        left, right = self.builder.broadcast(*((other, self) if reflected else (self, other)))
        opcode = float_opcode if left.scalar_type in FLOAT_TYPES else integer_opcode
        result_type = BOOL if "cmp" in opcode else left.scalar_type
        return self.builder.emit_value(f"{opcode} {left}, {right.name}", result_type, left.lanes)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """An SSA value: a scalar if `lanes` is 1, otherwise a vector."""

    builder: "Builder"
    name: str
    scalar_type: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return format_type(self.scalar_type, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("A run-time Value has no truth value; use Builder.when or Value.where.")

    # `contract` lets LLVM fuse a product and a sum. No other fast-math flag is set.
    __add__ = __radd__ = _define_operator("fadd contract", "add")
    __mul__ = __rmul__ = _define_operator("fmul contract", "mul")
    __sub__ = _define_operator("fsub contract", "sub")
    __rsub__ = _define_operator("fsub contract", "sub", reflected=True)
    __truediv__ = _define_operator("fdiv", "")
    __rtruediv__ = _define_operator("fdiv", "", reflected=True)
    __floordiv__ = _define_operator("", "udiv")
    __mod__ = _define_operator("", "urem")
    __lshift__ = _define_operator("", "shl")
    __rshift__ = _define_operator("", "lshr")
    __xor__ = _define_operator("", "xor")
    __and__ = _define_operator("", "and")
    __or__ = _define_operator("", "or")
    __lt__ = _define_operator("fcmp olt", "icmp slt")
    __le__ = _define_operator("fcmp ole", "icmp sle")
    __gt__ = _define_operator("fcmp ogt", "icmp sgt")
    __ge__ = _define_operator("fcmp oge", "icmp sge")
    eq = _define_operator("fcmp oeq", "icmp eq")

    def __neg__(self) -> "Value":
        return self.builder.emit_value(f"fneg {self}", self.scalar_type, self.lanes)

    def where(self, condition: "Value", other: Operand) -> "Value":
        """This value where `condition` holds, and `other` elsewhere."""
        first, second = self.builder.broadcast(self, other, lanes=condition.lanes)
        instruction = f"select {condition}, {first}, {second}"
        return self.builder.emit_value(instruction, first.scalar_type, first.lanes)

    def clamp(self, min: Operand | None = None, max: Operand | None = None) -> "Value":
        """Limit the value to [`min`, `max`]. NaN propagates, as in torch."""
        result = self
        for bound, compare in ((min, Value.__lt__), (max, Value.__gt__)):
            if bound is not None:
                result, bound = self.builder.broadcast(result, bound)
                result = bound.where(compare(result, bound), result)
        return result

    def abs(self) -> "Value":
        return self.call_intrinsic("fabs", self)

    def sqrt(self) -> "Value":
        return self.call_intrinsic("sqrt", self)

    def frac(self) -> "Value":
        return self - self.call_intrinsic("trunc", self)

    def copysign(self, sign: "Value") -> "Value":
        magnitude, sign = self.builder.broadcast(self, sign)
        return magnitude.call_intrinsic("copysign", magnitude, sign)

    def exp(self) -> "Value":
        """Compute the exponential, saturating where the result would not be a normal number."""
        return self.clamp(max=_MAX_EXPONENTS[self.scalar_type]).exp_bounded()

    def exp_bounded(self, factor: float = 1.0) -> "Value":
        """exp(`factor` * self) = 2^n 2^f with |f| <= 1/2, for a result that cannot overflow."""
        is_single = self.scalar_type == "float"
        exponent = (self * (factor * log2(e))).clamp(
            min=-_MAX_EXPONENTS[self.scalar_type] * log2(e)
        )
        nearest, integer = exponent.round_to_integer()
        power = (exponent - nearest).evaluate_polynomial(_fit_exp2(5 if is_single else 9))
        scale = (integer + (127 if is_single else 1023)) << (23 if is_single else 52)
        return power * scale.view(self.scalar_type)

    def evaluate_polynomial(self, coefficients: Sequence[float]) -> "Value":
        """The sum of coefficients[k] * self^k, by Horner's rule."""
        *lower, leading = coefficients
        result = self * leading + lower.pop()
        for coefficient in reversed(lower):
            result = result * self + coefficient
        return result

    def round_to_integer(self) -> tuple["Value", "Value"]:
        """The nearest integer as a float, and a same-sized integer whose low bits equal it."""
        shift = 1.5 * 2.0 ** (23 if self.scalar_type == "float" else 52)
        shifted = self + shift
        return shifted - shift, shifted.view(f"i{BIT_COUNTS[self.scalar_type]}")

    def sum(self) -> "Value":
        """The sum of the lanes, added pairwise."""
        result = self
        while result.lanes > 1:
            half = result.lanes // 2
            result = result.slice_lanes(0, half) + result.slice_lanes(half, half)
        return result

    def slice_lanes(self, start: int, lanes: int) -> "Value":
        if lanes == 1:
            return self.builder.emit_value(f"extractelement {self}, i32 {start}", self.scalar_type)
        mask = ", ".join(f"i32 {lane}" for lane in range(start, start + lanes))
        instruction = f"shufflevector {self}, {self.type} poison, <{lanes} x i32> <{mask}>"
        return self.builder.emit_value(instruction, self.scalar_type, lanes)

    def to(self, scalar_type: str) -> "Value":
        """Convert the value. Floats truncate towards zero; `BOOL` gives 0 or 1."""
        if scalar_type == self.scalar_type:
            return self
        is_wider = BIT_COUNTS[scalar_type] > BIT_COUNTS[self.scalar_type]
        opcode = {
            (True, True): "fpext" if is_wider else "fptrunc",
            (True, False): "fptosi",
            (False, True): "uitofp" if self.scalar_type == BOOL else "sitofp",
            (False, False): ("zext" if self.scalar_type == BOOL else "sext")
            if is_wider
            else "trunc",
        }[self.scalar_type in FLOAT_TYPES, scalar_type in FLOAT_TYPES]
        return self._cast(opcode, scalar_type)

    def view(self, scalar_type: str) -> "Value":
        """Reinterpret the bits."""
        return self._cast("bitcast", scalar_type)

    def call_intrinsic(self, name: str, *arguments: "Value") -> "Value":
        """Call an LLVM intrinsic that is overloaded on this value's type, and returns it."""
        vector = f"v{self.lanes}" if self.lanes > 1 else ""
        symbol = f"{self.type} @llvm.{name}.{vector}f{BIT_COUNTS[self.scalar_type]}"
        self.builder.declarations[f"declare {symbol}({', '.join(a.type for a in arguments)})"] = (
            None
        )
        instruction = f"call {symbol}({', '.join(map(str, arguments))})"
        return self.builder.emit_value(instruction, self.scalar_type, self.lanes)

    def _cast(self, opcode: str, scalar_type: str) -> "Value":
        instruction = f"{opcode} {self} to {format_type(scalar_type, self.lanes)}"
        return self.builder.emit_value(instruction, scalar_type, self.lanes)


@dataclass(frozen=True)
class Pointer:
    """The address of an array of `scalar_type`. Offsets count elements."""

    builder: "Builder"
    name: str
    scalar_type: str

    def __add__(self, offset: Index) -> "Pointer":
        index = offset if isinstance(offset, Value) else f"{INDEX} {offset}"
        name = self.builder.emit(f"getelementptr {self.scalar_type}, ptr {self.name}, {index}")
        return Pointer(self.builder, name, self.scalar_type)

    def __getitem__(self, offset: Index) -> Value:
        return self.load(offset, 1)

    def __setitem__(self, offset: Index, value: Operand) -> None:
        """Store a scalar, or every lane of a vector."""
        if not isinstance(value, Value):
            value = self.builder.constant(value, self.scalar_type)
        if value.scalar_type != self.scalar_type:
            raise TypeError(f"Cannot store {value.type} in an array of {self.scalar_type}.")
        self.builder.lines.append(f"store {value}, ptr {(self + offset).name}, align 1")

    def where(self, condition: Value, other: "Pointer") -> "Pointer":
        name = self.builder.emit(f"select {condition}, ptr {self.name}, ptr {other.name}")
        return Pointer(self.builder, name, self.scalar_type)

    def load(self, offset: Index, lanes: int | None = None) -> Value:
        """Load `lanes` consecutive elements, by default one full vector."""
        lanes = lanes or self.builder.lanes
        instruction = f"load {format_type(self.scalar_type, lanes)}, ptr {(self + offset).name}"
        return self.builder.emit_value(f"{instruction}, align 1", self.scalar_type, lanes)


class Variable:
    """A mutable value that is carried through loops and branches. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._initial = initial
        self._address = initial.builder.allocate(initial.scalar_type, initial.lanes)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._address.load(0, self._initial.lanes)

    @value.setter
    def value(self, value: Operand) -> None:
        self._address[0] = self._initial.builder.broadcast(self._initial, value)[1]


class Builder:
    """Collects the instructions of one function.

    Attributes:
        float_type: The kernel's floating-point type, "float" or "double".
        lanes: The number of `float_type` elements in one vector.
    """

    def __init__(self, float_type: str, lanes: int) -> None:
        self.float_type, self.lanes = float_type, lanes
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._allocations: list[str] = []
        self._identifiers = count()

    def emit(self, instruction: str) -> str:
        """Append an instruction, and return the name of its result."""
        name = f"%v{next(self._identifiers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def emit_value(self, instruction: str, scalar_type: str, lanes: int = 1) -> Value:
        return Value(self, self.emit(instruction), scalar_type, lanes)

    def allocate(self, scalar_type: str, length: int) -> Pointer:
        """Allocate an array of `length` elements on the stack."""
        name = f"%v{next(self._identifiers)}"
        self._allocations.append(f"{name} = alloca {format_type(scalar_type, length)}, align 64")
        return Pointer(self, name, scalar_type)

    def constant(self, value: float, scalar_type: str, lanes: int = 1) -> Value:
        if scalar_type in FLOAT_TYPES:
            if scalar_type == "float":
                (value,) = struct.unpack("f", struct.pack("f", value))
            text = f"0x{struct.pack('>d', value).hex()}"
        else:
            text = str(int(value))
        if lanes > 1:
            text = f"<{', '.join([f'{scalar_type} {text}'] * lanes)}>"
        return Value(self, text, scalar_type, lanes)

    def splat(self, operand: Operand) -> Value:
        """A full vector of `float_type` with `operand` in every lane."""
        return self.broadcast(self.constant(0, self.float_type, self.lanes), operand)[1]

    def as_index(self, index: Index) -> Value:
        return index if isinstance(index, Value) else self.constant(index, INDEX)

    def get_lane_indices(self) -> Value:
        """The i32 vector 0, 1, ..., lanes - 1."""
        text = ", ".join(f"i32 {lane}" for lane in range(self.lanes))
        return Value(self, f"<{text}>", "i32", self.lanes)

    def broadcast(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """Convert `operands` to one type and lane count. At least one must be a `Value`."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        lanes, scalar_type = max(lanes, *(v.lanes for v in values)), values[0].scalar_type
        return [
            self._widen(operand, lanes)
            if isinstance(operand, Value)
            else self.constant(operand, scalar_type, lanes)
            for operand in operands
        ]

    def _widen(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        vector = format_type(value.scalar_type, lanes)
        first = self.emit(f"insertelement {vector} poison, {value}, i32 0")
        shuffle = (
            f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        )
        return self.emit_value(shuffle, value.scalar_type, lanes)

    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        """Emit the body of a `for` statement once, as a run-time loop. `step` is positive."""
        index = Variable(self.as_index(start))
        with self.when(index.value < stop), self.repeat() as repeat_if:
            current = index.value
            yield current
            index.value = current + step
            repeat_if(index.value < stop)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """A do-while loop. Its body ends by calling the yielded function with the condition."""
        body, after = f"b{next(self._identifiers)}", f"b{next(self._identifiers)}"
        self.lines += [f"br label %{body}", f"{body}:"]
        yield lambda condition: self.lines.append(f"br {condition}, label %{body}, label %{after}")
        self.lines.append(f"{after}:")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Emit the body of a `with` statement as a run-time `if`."""
        body, after = f"b{next(self._identifiers)}", f"b{next(self._identifiers)}"
        self.lines += [f"br {condition}, label %{body}, label %{after}", f"{body}:"]
        yield
        self.lines += [f"br label %{after}", f"{after}:"]

    def format_module(self, symbol: str, attributes: str) -> str:
        """The IR of a module with the function `void symbol(ptr %arguments)`."""
        header = f"define void @{symbol}(ptr %arguments) nounwind {attributes} {{"
        body = [*self._allocations, *self.lines, "ret void"]
        return "\n".join([*self.declarations, header, *body, "}"])


def format_type(scalar_type: str, lanes: int) -> str:
    return scalar_type if lanes == 1 else f"<{lanes} x {scalar_type}>"
