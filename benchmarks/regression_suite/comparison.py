"""Compare two recordings. This module does not import `qrp_hw`."""

import difflib
import json
import sys
from fnmatch import fnmatchcase

MAX_LISTED_DIFFERENCES = 8
MAX_VALUE_LENGTH = 160


def matches_any(name, patterns):
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def load_recording(directory, patterns):
    """Return the record of each case in `directory` that matches one of `patterns`, by name."""
    records = {}
    for path in sorted(directory.rglob("*.json")):
        name = path.relative_to(directory).with_suffix("").as_posix()
        if matches_any(name, patterns):
            records[name] = json.loads(path.read_text())
    if not records:
        sys.exit(f"{directory} has no recorded case that matches {patterns}.")
    return records


def describe_difference(expected, actual):
    """Describe two unequal values. For lists of equal length, describe the first unequal item."""
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        indices = []
        for index in range(len(expected)):
            if json.dumps(expected[index]) != json.dumps(actual[index]):
                indices.append(index)
        first = indices[0]
        detail = describe_difference(expected[first], actual[first])
        return f"{len(indices)} of {len(expected)} items differ, first at {first}: {detail}"
    return f"{repr(expected)[:MAX_VALUE_LENGTH]} -> {repr(actual)[:MAX_VALUE_LENGTH]}"


def list_data_differences(expected, actual):
    differences = []
    for key in expected | actual:
        if key not in actual:
            differences.append(f"{key}: removed")
        elif key not in expected:
            differences.append(f"{key}: added")
        # JSON text makes NaN equal to itself, and distinguishes 1, 1.0 and True.
        elif json.dumps(expected[key]) != json.dumps(actual[key]):
            differences.append(f"{key}: {describe_difference(expected[key], actual[key])}")
    return differences


def print_text_differences(name, expected, actual):
    for key in expected | actual:
        expected_lines = expected.get(key, "").splitlines()
        actual_lines = actual.get(key, "").splitlines()
        label = f"{name} {key}"
        for line in difflib.unified_diff(
            expected_lines, actual_lines, label, label, n=0, lineterm=""
        ):
            print(line)


def compare_recordings(expected_directory, actual_directory, patterns, *, show_text):
    """Print the differences, and return whether everything except prose is equal."""
    expected_records = load_recording(expected_directory, patterns)
    actual_records = load_recording(actual_directory, patterns)
    names = sorted(expected_records | actual_records)
    failure_count = 0
    changed_text_count = 0
    for name in names:
        if name not in expected_records or name not in actual_records:
            print(f"FAILED {name}: only one recording has this case")
            failure_count += 1
            continue
        expected = expected_records[name]
        actual = actual_records[name]
        differences = list_data_differences(expected["data"], actual["data"])
        if differences:
            failure_count += 1
            print(f"FAILED {name}: {len(differences)} differences")
            for difference in differences[:MAX_LISTED_DIFFERENCES]:
                print(f"    {difference}")
        if expected["text"] != actual["text"]:
            changed_text_count += 1
            if show_text:
                print_text_differences(name, expected["text"], actual["text"])
    print(f"{len(names)} cases: {failure_count} failed, {changed_text_count} with changed prose.")
    return failure_count == 0
