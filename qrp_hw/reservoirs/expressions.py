"""Evaluate gate angles that depend on the input, and convert them to and from text."""

import ast
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import FloatArray

type _Operand = float | FloatArray | ParameterExpression

MAX_LENGTH = 1000  # characters in the text of one angle
_OPERATORS: dict[type, Callable[..., _Operand]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
# Qiskit's spelling of each function, mapped to its name in NumPy and in ParameterExpression.
_FUNCTIONS = {name: name for name in ("sin", "cos", "tan", "exp", "log", "abs", "sign")} | {
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
}


def format_angle(angle: ParameterExpression, channels: Sequence[Parameter]) -> str:
    """Return `angle` as text in which `channels[k]` is named `sk`, such as "2*s0 + 1".

    Raises:
        InputError: If parsing the text would not reproduce `angle`.
    """
    return _format_angle(angle, str(angle), tuple(channels))


@lru_cache(maxsize=4096)
def _format_angle(angle: ParameterExpression, _text: str, channels: tuple[Parameter, ...]) -> str:
    """Return `format_angle(angle, channels)`. A run formats each angle for several files and keys.

    `_text` is part of the cache key, because expressions that are spelled differently can be equal.
    """
    renamed = {p: Parameter(f"s{k}") for k, p in enumerate(channels) if p in angle.parameters}
    # Rename through temporary parameters, since a channel may already have another's new name.
    to_temporary = {old: Parameter(f"_{new.uuid.hex}") for old, new in renamed.items()}
    from_temporary = {to_temporary[old]: new for old, new in renamed.items()}
    text = str(angle.subs(to_temporary).subs(from_temporary))

    # Qiskit's text can omit necessary parentheses: it prints a/(-b*c) as a/-b*c.
    test_inputs = np.random.default_rng(0).uniform(-1, 2, (32, len(channels)))
    expected = evaluate_angle_or_nan(angle, channels, test_inputs)
    actual = parse_angle(text, list(test_inputs.T))
    if not np.isclose(actual, expected, rtol=1e-9, atol=1e-9)[np.isfinite(expected)].all():
        raise InputError(f"The angle {angle} cannot be saved as text. Write it in a simpler form.")
    return text


def parse_angle(text: str, channels: Sequence[Parameter | FloatArray]) -> _Operand:
    """Evaluate the `text` of `format_angle`, with `channels[k]` substituted for `sk`.

    The result is a `ParameterExpression` for parameters, an array for arrays, and a number if
    `text` names no channel.

    Raises:
        InputError: If `text` is not an arithmetic expression of the channels.
    """
    variables: dict[str, _Operand] = {f"s{k}": channel for k, channel in enumerate(channels)}
    variables["pi"] = np.float64(math.pi)
    try:
        with np.errstate(all="ignore"):
            return _evaluate_node(ast.parse(text.strip(), mode="eval").body, variables)
    except SyntaxError, ValueError, TypeError, ArithmeticError, RuntimeError, MemoryError:
        raise InputError(
            f"Cannot read the angle {text[:80]!r}. Use numbers, {', '.join(variables)}, + - * / ** "
            f"and the functions {', '.join(_FUNCTIONS)}."
        ) from None


def evaluate_angle(
    angle: ParameterExpression, channels: Sequence[Parameter], values: FloatArray
) -> FloatArray:
    """Return `angle` for each row of `values`, whose column k is bound to `channels[k]`.

    Raises:
        InputError: If the angle is not a finite real number for some row.
    """
    angles = evaluate_angle_or_nan(angle, channels, values)
    is_defined = np.isfinite(angles)
    if not is_defined.all():
        invalid_row = values[is_defined.argmin()].tolist()
        raise InputError(
            f"The angle {angle} is undefined for the input {invalid_row}. "
            "Scale the inputs into the range that the encoding accepts."
        )
    return angles


def get_affine_coefficients(
    angle: ParameterExpression, channels: Sequence[Parameter]
) -> list[float] | None:
    """Return the coefficient of each of `channels` in `angle`, or None if it is not affine."""
    parameters = angle.parameters
    try:
        return [float(angle.gradient(p)) if p in parameters else 0.0 for p in channels]
    except TypeError, RuntimeError:  # a derivative is not constant
        return None


def evaluate_angle_or_nan(
    angle: ParameterExpression, channels: Sequence[Parameter], values: FloatArray
) -> FloatArray:
    """Return `angle` for each row of `values`, shape (rows,), with NaN where it is undefined.

    `values` has shape (rows, channels), and its column k is bound to `channels[k]`.
    """

    def evaluate_row(row: Iterable[float]) -> float:
        """Return `angle` with `channels` bound to `row`, or NaN if it is undefined or complex."""
        try:
            value = complex(angle.bind_all(dict(zip(channels, row, strict=True))))
        except ArithmeticError, RuntimeError:
            return math.nan
        return math.nan if value.imag else value.real

    coefficients = get_affine_coefficients(angle, channels)
    if coefficients is not None:
        offset = evaluate_row([0.0] * len(channels))
        if math.isfinite(offset):
            return offset + np.einsum("rc,c->r", values, coefficients)
    return np.array([evaluate_row(row) for row in values.tolist()])


def _evaluate_node(node: ast.expr, variables: Mapping[str, _Operand]) -> _Operand:
    """Evaluate a syntax tree of numbers, `variables`, `_OPERATORS` and `_FUNCTIONS`.

    Raises:
        ValueError: If the tree has any other node, so that a spec file cannot execute code.
    """
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.Name(id=name) if name in variables:
            return variables[name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate_node(operand, variables))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            left_value = _evaluate_node(left, variables)
            right_value = _evaluate_node(right, variables)
            return _OPERATORS[type(op)](left_value, right_value)
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
            value = _evaluate_node(argument, variables)
            if isinstance(value, ParameterExpression):
                return getattr(value, _FUNCTIONS[name])()
            return getattr(np, _FUNCTIONS[name])(value)
    raise ValueError(node)
