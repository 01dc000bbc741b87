"""Read OpenQASM 3, rewriting the syntax that Qiskit's importer would misinterpret."""

import operator
import re
from copy import deepcopy

import openqasm3
from openqasm3 import ast
from openqasm3.parser import QASM3ParsingError
from openqasm3.visitor import QASMTransformer
from qiskit import QuantumCircuit, qasm3
from qiskit_qasm3_import import ConversionError, convert

from qrp_hw.reservoirs.gates import CUSTOM_PREFIX, STANDARD_GATES
from qrp_hw.reservoirs.qasm_source import QasmSource

_INTEGER_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
}
_STDGATES_NAMES = {gate.name for gate in qasm3.STDGATES_INC_GATES}
# Qiskit builds the controlled form of these gates from the name, and ignores the definition.
_NAME_CONTROLLED_GATES = {"cx", "cz"} | {
    name for name, gate in STANDARD_GATES.items() if gate.num_qubits == 1
}
_CONTROL_MODIFIER = r"\b(neg)?ctrl\b"


def read_qasm3(source: QasmSource, max_qubits: int) -> QuantumCircuit:
    """Parse `source`, and refuse a register of more than `max_qubits` before allocating it."""
    has_controls = source.find_line(_CONTROL_MODIFIER) is not None
    try:
        program = openqasm3.parse(source.text)
        return convert(_Rewriter(max_qubits, rename_gates=has_controls).visit(program))
    except QASM3ParsingError as error:
        raise source.make_parse_error(*_describe_syntax_error(error)) from None
    except Exception as error:  # the importer also raises Qiskit's and Python's exception types
        if match := re.match(r"(\d+),\d+: (.*)", str(error)):
            raise source.make_parse_error(int(match[1]), match[2]) from None
        raise source.make_parse_error(None, str(error)) from None


def _describe_syntax_error(error: QASM3ParsingError) -> tuple[int | None, str]:
    """Return the line number and the cause of a syntax `error`."""
    # For a grammar error, only the underlying ANTLR exception has this information.
    for cause in getattr(error.__cause__, "args", ()):
        if token := getattr(cause, "offendingToken", None):
            return (
                token.line,
                f"unexpected {token.text!r}. Check the syntax before it, such as ';'.",
            )
    return error.line, re.sub(r"^L\d+(:C\d+)?: ", "", str(error))


def _evaluate_integer(node: ast.Expression) -> int | None:
    """Return the value of an expression of integer literals, or None for any other expression."""
    match node:
        case ast.IntegerLiteral():
            return node.value
        case ast.UnaryExpression() if node.op.name == "-":
            value = _evaluate_integer(node.expression)
            return None if value is None else -value
        case ast.BinaryExpression() if node.op.name in _INTEGER_OPERATORS:
            left = _evaluate_integer(node.lhs)
            right = _evaluate_integer(node.rhs)
            if left is not None and right is not None:
                return _INTEGER_OPERATORS[node.op.name](left, right)
    return None


class _Rewriter(QASMTransformer):
    """Renames gate parameters, substitutes constants, and checks what the importer does not.

    Args:
        max_qubits: The largest register size.
        rename_gates: Whether to rename a defined gate whose name is in `_NAME_CONTROLLED_GATES`.
    """

    def __init__(self, max_qubits: int, *, rename_gates: bool) -> None:
        """Store the options that the class documents, and start with no constants or gates."""
        self.max_qubits = max_qubits
        self.rename_gates = rename_gates
        self.substitutions: dict[str, ast.Expression] = {}
        self.gate_names: dict[str, str] = {}
        self.has_standard_gates = False

    def visit_Include(self, node: ast.Include) -> ast.Include:
        """Record that the standard gates are defined. Other includes are already inlined."""
        self.has_standard_gates = True
        return node

    def visit_Identifier(self, node: ast.Identifier) -> ast.Expression:
        """Substitute a constant or a gate parameter, and check a physical qubit's index."""
        if node.name.startswith("$") and int(node.name[1:]) >= self.max_qubits:
            raise ConversionError(
                f"{node.name} is over the limit of {self.max_qubits} qubits.", node
            )
        if node.name not in self.substitutions:
            return node
        replacement = deepcopy(self.substitutions[node.name])
        replacement.span = node.span
        return replacement

    def visit_QuantumGateDefinition(self, node: ast.QuantumGateDefinition) -> ast.QASMNode:
        """Rename a gate definition's parameters by position, and the gate if `rename_gates`.

        This is necessary because qiskit-qasm3-import 0.6 binds arguments in alphabetical order.
        """
        global_substitutions = self.substitutions
        qubit_names = {qubit.name for qubit in node.qubits}
        self.substitutions = {
            name: value for name, value in global_substitutions.items() if name not in qubit_names
        }
        for index, argument in enumerate(node.arguments):
            numbered_name = f"{node.name.name}.{index:06}"
            self.substitutions[argument.name] = ast.Identifier(numbered_name)
            argument.name = numbered_name
        node.body = [self.visit(statement) for statement in node.body]
        self.substitutions = global_substitutions

        name = node.name.name
        if self.rename_gates and name in _NAME_CONTROLLED_GATES:
            node.name.name = CUSTOM_PREFIX + name
        self.gate_names[name] = node.name.name
        return node

    def visit_QuantumGate(self, node: ast.QuantumGate) -> ast.QuantumGate:
        """Rename a gate call as its definition was, and substitute constants and parameters."""
        node.name.name = self.gate_names.get(node.name.name, node.name.name)
        node.modifiers = [self.visit(modifier) for modifier in node.modifiers]
        node.arguments = [self.visit(argument) for argument in node.arguments]
        node.qubits = [self.visit(qubit) for qubit in node.qubits]
        return node

    def visit_IndexedIdentifier(self, node: ast.IndexedIdentifier) -> ast.QASMNode:
        """Substitute constants in the indices of `q[...]`, which the generic visitor skips."""
        node.indices = [
            [self.visit(item) for item in index] if isinstance(index, list) else self.visit(index)
            for index in node.indices
        ]
        return node

    def visit_BinaryExpression(self, node: ast.BinaryExpression) -> ast.QASMNode:
        """Reject a division by zero, and an integer division that has a remainder."""
        self.generic_visit(node)
        if node.op.name != "/":
            return node
        left = _evaluate_integer(node.lhs)
        right = _evaluate_integer(node.rhs)
        if right == 0:
            raise ConversionError("division by zero.", node)
        if left is not None and right is not None and left % right:
            raise ConversionError(
                f"{left}/{right} is an integer division, which discards the remainder. "
                f"Write {left}.0/{right} for the fraction, or write the integer result.",
                node,
            )
        return node

    def visit_ConstantDeclaration(self, node: ast.ConstantDeclaration) -> None:
        """Record a constant as a substitution and remove it, since the importer has none."""
        name = node.identifier.name
        if name in self.substitutions:
            raise ConversionError(f"the const {name!r} is already defined.", node)
        value = self.visit(node.init_expression)
        is_integer = _evaluate_integer(value) is not None
        if isinstance(node.type, ast.FloatType):
            value = ast.BinaryExpression(ast.BinaryOperator["*"], ast.FloatLiteral(1.0), value)
        elif not (isinstance(node.type, ast.IntType | ast.UintType) and is_integer):
            raise ConversionError(
                f"the const {name!r} is unsupported. Declare a float, or an int with an integer "
                "value.",
                node,
            )
        self.substitutions[name] = value

    def visit_IODeclaration(self, node: ast.IODeclaration) -> ast.IODeclaration:
        """Reject an `input` that has the name of a gate or of a constant."""
        name = node.identifier.name
        if name in self.gate_names or (self.has_standard_gates and name in _STDGATES_NAMES):
            raise ConversionError(f"{name!r} is the name of a gate. Rename the input.", node)
        if name in self.substitutions:
            raise ConversionError(f"{name!r} is the name of a const. Rename the input.", node)
        return node

    def visit_QubitDeclaration(self, node: ast.QubitDeclaration) -> ast.QASMNode:
        """Substitute constants in a qubit register's size, and check it against the limit."""
        node.size = self._check_size(node.size)
        return node

    def visit_BitType(self, node: ast.BitType) -> ast.QASMNode:
        """Substitute constants in a bit register's size, and check it against the limit."""
        node.size = self._check_size(node.size)
        return node

    def _check_size(self, size: ast.Expression | None) -> ast.Expression | None:
        """Return a register's `size` expression with constants substituted, or None if it has none.

        Raises:
            ConversionError: If the size exceeds `max_qubits`.
        """
        if size is None:
            return None
        size = self.visit(size)
        if (_evaluate_integer(size) or 0) > self.max_qubits:
            raise ConversionError(f"the register is over the limit of {self.max_qubits}.", size)
        return size
