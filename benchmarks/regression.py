"""Record the outputs of seeded calls and commands, and compare two recordings.

    python benchmarks/regression.py record before
    python benchmarks/regression.py record after --only 'run/*'
    python benchmarks/regression.py compare before after --only 'run/*' --text

The cases use only the names that the manual shows, so a refactoring must pass them unchanged.
`compare` exits with status 1 if a number, key or stored byte differs. Changed prose, such as
messages and notes, does not fail it. Numbers are compared exactly, so both recordings must come
from the same machine and library versions.
"""

import argparse
import os
import sys
from pathlib import Path

# BLAS reductions depend on the thread count, and printed tables on the terminal width.
ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "COLUMNS": "100",
    "MPLBACKEND": "agg",
}


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    record = commands.add_parser("record", help="Write one JSON file for each case.")
    record.add_argument("directory", type=Path)
    compare = commands.add_parser("compare", help="List the differences between two recordings.")
    compare.add_argument("expected", type=Path)
    compare.add_argument("actual", type=Path)
    compare.add_argument("--text", action="store_true", help="List changed prose too.")
    for command in (record, compare):
        command.add_argument(
            "--only",
            action="append",
            metavar="PATTERN",
            help="Select the cases whose name matches this glob pattern. It may be repeated.",
        )
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    patterns = arguments.only or ["*"]
    if arguments.command == "record":
        # The libraries read these variables on import.
        os.environ.update(ENVIRONMENT)
        from regression_suite.recording import record_cases

        record_cases(arguments.directory.resolve(), patterns)
        return

    from regression_suite.comparison import compare_recordings

    is_equal = compare_recordings(
        arguments.expected, arguments.actual, patterns, show_text=arguments.text
    )
    sys.exit(0 if is_equal else 1)


if __name__ == "__main__":
    main()
