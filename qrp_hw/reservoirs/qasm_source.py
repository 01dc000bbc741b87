"""The text of an OpenQASM file with its includes, and the origin of each line for errors."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from qrp_hw.exceptions import InputError
from qrp_hw.utils.serialization import MAX_FILE_BYTES

_BUILTIN_INCLUDES = ("qelib1.inc", "stdgates.inc")
_STRING_OR_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|//[^\n]*|/\*.*?\*/""", re.DOTALL)
_INCLUDE = re.compile(r"""\binclude\s*["']([^"'\n]*)["']\s*;""")


@dataclass
class QasmSource:
    """An OpenQASM program without comments, in which each `include` is replaced by its file.

    Attributes:
        path: The main file.
        lines: The program's lines.
        origins: For each of `lines`, its file and its line number in that file.
        byte_count: The total size of all files that were read.
    """

    path: Path
    lines: list[str] = field(default_factory=list)
    origins: list[tuple[Path, int]] = field(default_factory=list)
    byte_count: int = 0

    @property
    def text(self) -> str:
        """The whole program as one string, with `lines` joined by newlines."""
        return "\n".join(self.lines)

    def find_line(self, pattern: str) -> int | None:
        """Return the number of the first line that matches `pattern`, counted from 1."""
        for line_number, line in enumerate(self.lines, 1):
            if re.search(pattern, line):
                return line_number
        return None

    def make_error(self, line_number: int | None, message: str) -> InputError:
        """Return an error that names the original file and line of `line_number` in `text`."""
        if line_number is None:
            return InputError(f"{self.path}: {message}")
        path, original_number = self.origins[min(line_number, len(self.origins)) - 1]
        return InputError(f"{path}, line {original_number}: {message}")

    def make_parse_error(self, line_number: int | None, cause: str) -> InputError:
        """Return an error for invalid OpenQASM at `line_number`, with the parser's `cause`."""
        return self.make_error(line_number, f"this is not valid or supported OpenQASM: {cause}")


def read_source(path: Path) -> QasmSource:
    """Read `path`, and resolve each `include` relative to the file that contains it."""
    source = QasmSource(path)
    _append_file(source, path, ())
    return source


def _append_file(source: QasmSource, path: Path, parent_paths: tuple[Path, ...]) -> None:
    """Append the lines of `path` to `source`, without comments and with includes inlined.

    `parent_paths` are the files that include `path`, and serve to detect a circular include.
    """
    text = _STRING_OR_COMMENT.sub(_replace_comment, _read_text(source, path, parent_paths))
    parent_paths = (*parent_paths, path.resolve())
    for line_number, line in enumerate(text.split("\n"), 1):
        start = 0
        for match in _INCLUDE.finditer(line):
            if match[1] not in _BUILTIN_INCLUDES:
                source.lines.append(line[start : match.start()])
                source.origins.append((path, line_number))
                _append_file(source, path.parent / match[1], parent_paths)
                start = match.end()
        source.lines.append(line[start:])
        source.origins.append((path, line_number))


def _read_text(source: QasmSource, path: Path, parent_paths: tuple[Path, ...]) -> str:
    """Return the text of `path`, and add its size to `source.byte_count`.

    Raises:
        InputError: If `path` is missing, is among the including `parent_paths`, is too large or is
            not UTF-8. The line number is that of the `include`, the last line of `source`.
    """
    line_number = len(source.lines) or None
    if not path.is_file():
        raise source.make_error(line_number, f"there is no OpenQASM file {path}.")
    if path.resolve() in parent_paths:
        raise source.make_error(line_number, f"{path} includes itself. Remove this include.")
    source.byte_count += path.stat().st_size
    if source.byte_count > MAX_FILE_BYTES:
        limit = f"{MAX_FILE_BYTES // 10**6} MB"
        raise source.make_error(line_number, f"the program is over the limit of {limit}.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _replace_comment(match: re.Match[str]) -> str:
    """Return a matched string literal unchanged, or a comment's line breaks after a space."""
    return match[1] or " " + "\n" * match[0].count("\n")
