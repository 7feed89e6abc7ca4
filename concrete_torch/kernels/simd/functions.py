"""Sums, and transcendental functions from vector arithmetic alone."""

import math

from concrete_torch.kernels.simd.builder import BIT_COUNTS, Pointer, Value, Variable

# A minimax rational function of degrees 7 and 6, within 1.3e-6 of tanh on [-7, 7]:
# z * (_GAIN * numerator(z^2) / denominator(z^2) + _OFFSET). Both polynomials are monic.
_NUMERATOR = (573.60223071, 65.13760109)
_DENOMINATOR = (7024.89227, 3205.7416, 148.029819)
_GAIN, _OFFSET, _LIMIT = 11.90880852, 0.02760795, 7.0
# The leading bits of pi, whose product with a small integer is exact.
_PI_HEAD = 3.140625


def emit_sum(values: Pointer, count: Value, factor: float = 1.0) -> Value:
    """The sum of `factor` * `values[k]` for k < `count`."""
    builder = values.builder
    vector_stop, sums = count - count % builder.lanes, Variable(builder.splat(0.0))
    for index in builder.loop(0, vector_stop, builder.lanes):
        sums.value += values.load(index) * factor
    total = Variable(sums.value.sum())
    for index in builder.loop(vector_stop, count):
        total.value += values[index] * factor
    return total.value


def emit_activation(name: str, z: Value) -> Value:
    if name == "relu":
        return z.clamp(min=0.0)
    return emit_tanh(z) if name == "tanh" else emit_tanh(z, 0.5) + 0.5


def emit_tanh(z: Value, scale: float = 1.0) -> Value:
    """scale * tanh(scale * z). In float32, `scale` is folded into the coefficients."""
    if z.scalar_type == "double":
        return scale - 2 * scale / ((z * (2 * scale)).exp() + 1.0)
    z = z.clamp(-_LIMIT / scale, _LIMIT / scale)
    square = z * z

    def evaluate_monic(coefficients: tuple[float, ...]) -> Value:
        scaled = [c / scale ** (2 * k) for k, c in enumerate(reversed(coefficients), 1)]
        result = square + scaled[0]
        for coefficient in scaled[1:]:
            result = result * square + coefficient
        return result

    ratio = evaluate_monic(_NUMERATOR) / evaluate_monic(_DENOMINATOR)
    return z * (ratio * _GAIN + _OFFSET * scale**2)


def emit_sin(x: Value) -> Value:
    """(-1)^n sin(x - n pi), by a Taylor series. Its error grows with |x|, as x's rounding does."""
    multiple, integer = (x * (1 / math.pi)).round_to_integer()
    remainder = x - multiple * _PI_HEAD - multiple * (math.pi - _PI_HEAD)
    term_count = 6 if x.scalar_type == "float" else 10
    coefficients = [(-1) ** k / math.factorial(2 * k + 1) for k in range(term_count)]
    sine = remainder * (remainder * remainder).evaluate_polynomial(coefficients)
    sign_bit = integer << (BIT_COUNTS[x.scalar_type] - 1)
    return (sine.view(integer.scalar_type) ^ sign_bit).view(x.scalar_type)
