"""Messages name arguments to Python callers and flags to the command line."""

import ast
import logging
import pickle
import re
from functools import partial
from pathlib import Path

import pytest

import qrp_hw
from qrp_hw import InputError, Placement
from qrp_hw.utils.option_names import format_option, get_active_flags, use_flags
from qrp_hw.utils.workers import Workers

PACKAGE_DIRECTORY = Path(qrp_hw.__file__).parent
FLAG = re.compile(r"(?<![\w-])--([a-z]|\{)")
# A complete shell command keeps its flags in messages to Python callers too.
PRINTED_COMMAND = re.compile(r"(pip install|qrp-hw \w+|\{[\w.]*command\})( --[\w-]+)+")


@pytest.mark.parametrize(
    ("name", "value", "expected_argument", "expected_flag"),
    [
        ("max_seconds", None, "max_seconds", "--max-seconds"),
        ("missing", "none", 'missing="none"', "--missing none"),
        ("missing", -999, "missing=-999", "--missing -999"),
        ("lags", 0, "lags=0", "--lags 0"),
        ("decimal", ",", 'decimal=","', "--decimal ','"),
        ("fill", True, "fill=True", "--fill"),
        ("fill", False, "fill=False", "no --fill"),
        ("pilot", False, "pilot=False", "--no-pilot"),
        ("controls", ["a", "b"], 'controls=["a", "b"]', "--controls a,b"),
    ],
)
def test_formats_argument_and_flag(name, value, expected_argument, expected_flag):
    flags = [
        "--max-seconds",
        "--missing",
        "--lags",
        "--decimal",
        "--fill",
        "--no-pilot",
        "--controls",
    ]
    with use_flags(flags):
        assert format_option(name, value) == expected_flag
    assert format_option(name, value) == expected_argument


def test_formats_only_flags_of_running_command():
    with use_flags(["--out"]):
        assert format_option("lags", 3) == "lags=3"
        assert format_option("path", cli_name="out") == "--out"
    assert format_option("path", cli_name="out") == "path"


def test_error_keeps_flag_when_wrapped_logged_or_pickled(caplog):
    with pytest.raises(InputError) as raised, use_flags(["--gap"]):
        Placement(gap=-1)
    assert not get_active_flags()
    assert str(InputError(f"spec.toml: {raised.value}")).startswith("spec.toml: --gap must")
    assert str(pickle.loads(pickle.dumps(raised.value))).startswith("--gap must")
    logging.getLogger("qrp_hw").warning("%s", raised.value)
    assert caplog.messages[0].startswith("--gap must")


def test_user_text_is_never_rewritten():
    with pytest.raises(InputError) as raised, use_flags(["--gap"]):
        Placement(gap="gap {gap} format_option('gap')")
    assert str(raised.value).endswith("""not "gap {gap} format_option('gap')".""")


@pytest.mark.parametrize("worker_count", [1, 2])
def test_workers_use_flags_of_each_caller(worker_count):
    workers = Workers(worker_count)
    calls = [partial(Workers, 0)] * 2
    with use_flags(["--workers"]):
        cli_failures = dict(workers.run_calls(calls))
    python_failures = dict(workers.run_calls(calls))
    for index in range(len(calls)):
        assert cli_failures[index].cause.startswith("--workers must")
        assert python_failures[index].cause.startswith("workers must")


def parse_library_modules():
    """Yield the relative path and syntax tree of each module outside the CLI."""
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        relative_path = path.relative_to(PACKAGE_DIRECTORY)
        if relative_path.parts[0] != "cli":
            yield relative_path, ast.parse(path.read_text(encoding="utf-8"))


def list_string_literals(node):
    """Yield the source of each string and f-string below `node`, except docstrings."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.JoinedStr):
        yield ast.unparse(node)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    else:
        for child in ast.iter_child_nodes(node):
            yield from list_string_literals(child)


def list_import_time_calls(node):
    """Yield the source of the callee of each call below `node` that is outside a function."""
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        return
    if isinstance(node, ast.Call):
        yield ast.unparse(node.func)
    for child in ast.iter_child_nodes(node):
        yield from list_import_time_calls(child)


def test_library_hard_codes_no_flag():
    violations = []
    for path, tree in parse_library_modules():
        if path.name == "option_names.py":
            continue
        for text in list_string_literals(tree):
            if FLAG.search(PRINTED_COMMAND.sub("", text)):
                violations.append(f"{path}: {text}")
    assert violations == []


def test_library_formats_no_option_at_import_time():
    for path, tree in parse_library_modules():
        assert "format_option" not in list_import_time_calls(tree), path
