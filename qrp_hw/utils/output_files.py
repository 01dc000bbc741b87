"""Write result files without replacing different results.

An existing file is replaced only if `overwrite` is set, if the new content is identical, or if
the same call wrote it and it has not changed since. The record `.qrp-hw/NAME` beside the file
holds the ID of that call and the file's checksum.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from qrp_hw.exceptions import InputError
from qrp_hw.utils.digests import compute_file_checksum
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.path_types import StrPath

RECORD_DIRECTORY = ".qrp-hw"


@dataclass(frozen=True)
class Output:
    """The files that one call writes in one directory.

    Attributes:
        directory: The output directory. It is created on demand.
        names: Every file that the call can write. One that a write omits is removed as stale.
        call_id: A hash of the call and its inputs. None matches no earlier call.
        overwrite: Whether different results may be replaced.
        is_measured: Whether a repeat of the call can take new shots on a device. The call then
            passes `check`, but replaces its own files only with identical content.
    """

    directory: Path
    names: tuple[str, ...]
    call_id: str | None = None
    overwrite: bool = False
    is_measured: bool = False

    @classmethod
    def for_file(
        cls, path: StrPath, call_id: str | None = None, *, overwrite: bool = False
    ) -> Self:
        """Return an `Output` for the single file `path`.

        `call_id` is a hash of the call and its inputs, which lets the same call replace the file
        later. `overwrite` permits replacing any existing file.
        """
        return cls(Path(path).parent, (Path(path).name,), call_id, overwrite)

    def check(self, source: Path | None = None) -> None:
        """Raise `InputError` if a write would fail or replace different results. Call it first.

        Args:
            source: The call's input file, which not even `overwrite` may replace.
        """
        ancestors = (self.directory, *self.directory.absolute().parents)
        existing_ancestor = next(path for path in ancestors if path.exists())
        if not existing_ancestor.is_dir() or not os.access(existing_ancestor, os.W_OK):
            raise InputError(
                f"{existing_ancestor} is not a writable directory. Give another "
                f"{format_option('path', cli_name='out')}."
            )
        for name in self.names:
            path = self.directory / name
            if path.is_dir():
                raise InputError(f"{path} is a directory, not a file. Give another output path.")
            if source is not None and path.resolve() == source.resolve():
                raise InputError(f"The results would overwrite {source}. Give another output path.")
        conflict = self.find_conflict()
        if conflict is not None:
            raise InputError(
                f"{conflict} Give another output path, or {format_option('overwrite', True)} "
                "to replace them."
            )

    def find_conflict(self, staging_directory: Path | None = None) -> str | None:
        """Return an error message for the first of `names` that must not be replaced, or None.

        A file conflicts if another call has reserved it, or if it exists and is neither this call's
        unmodified result nor identical to the new file. With `is_measured`, a new file must be
        identical. Nothing conflicts if `overwrite` is set.

        Args:
            staging_directory: Holds the new files, or None if they are not computed yet.
        """
        if self.overwrite:
            return None
        trusts_call_id = staging_directory is None or not self.is_measured
        for name in self.names:
            path = self.directory / name
            checksum = _compute_checksum(path)
            record = self._read_record(name)
            if checksum is None:
                if len(record) == 1 and record != [self.call_id]:
                    return f"{path} is reserved for the results of another run that was submitted."
                continue
            if trusts_call_id and record == [self.call_id, checksum]:
                continue
            if staging_directory is None or _compute_checksum(staging_directory / name) != checksum:
                return f"{path} already holds different results."
        return None

    def has_results(self) -> bool:
        """Return whether this call has written the files, and they have not changed since."""
        return all(
            self._read_record(name) == [self.call_id, _compute_checksum(self.directory / name)]
            for name in self.names
        )

    def is_reserved(self) -> bool:
        """Return whether this call has reserved the files and not written them yet."""
        return all(self._read_record(name) == [self.call_id] for name in self.names)

    def reserve(self) -> None:
        """Record `call_id` for each of `names` that does not exist yet.

        Other calls then report a conflict for those files, for example while a submitted run waits.
        """
        for name in self.names:
            if not (self.directory / name).exists():
                self._write_record(name, "")

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Yield a temporary directory to write the files in, and then move them to `directory`.

        Raises:
            InputError: The files exist with different results. The new files are saved in a
                subdirectory that the message names.
        """
        self.directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=self.directory) as temporary:
            staging_directory = Path(temporary)
            yield staging_directory
            conflict = self.find_conflict(staging_directory)
            if conflict is None:
                self._move_staged_files(staging_directory)
                return
            for version in count(2):
                fallback = replace(self, directory=self.directory / f"version-{version}")
                if fallback.find_conflict(staging_directory) is None:
                    break
            fallback._move_staged_files(staging_directory)
        raise InputError(
            f"{conflict} The new results are saved in {fallback.directory} instead. Give "
            f"{format_option('overwrite', True)} to replace the earlier ones."
        )

    @contextmanager
    def stage_file(self) -> Iterator[Path]:
        """Yield a temporary path for the only file in `names`, and then move it to `directory`.

        Raises:
            InputError: The file exists with different results. The new file is saved in a
                subdirectory that the message names.
        """
        (name,) = self.names
        with self.stage() as staging_directory:
            yield staging_directory / name

    def _move_staged_files(self, staging_directory: Path) -> None:
        """Move the staged files to `directory` and record them. Delete the other `names`."""
        self.directory.mkdir(exist_ok=True)
        staged_names = {path.name for path in staging_directory.iterdir()}
        for name in {*self.names, *staged_names}:
            (self.directory / RECORD_DIRECTORY / name).unlink(missing_ok=True)
            checksum = _compute_checksum(staging_directory / name)
            if checksum is None:
                (self.directory / name).unlink(missing_ok=True)
            else:
                (staging_directory / name).replace(self.directory / name)
                self._write_record(name, checksum)

    def _read_record(self, name: str) -> list[str]:
        """Return [call ID, checksum] of a written file, [call ID] of a reserved one, or []."""
        path = self.directory / RECORD_DIRECTORY / name
        return path.read_text(encoding="ascii", errors="replace").split() if path.is_file() else []

    def _write_record(self, name: str, checksum: str) -> None:
        """Record `call_id`, if it is set, and `checksum` for the file `name`. "" reserves it."""
        if self.call_id is not None:
            path = self.directory / RECORD_DIRECTORY / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{self.call_id} {checksum}\n", encoding="ascii")


def _compute_checksum(path: Path) -> str | None:
    """Return the SHA-256 of the file at `path`, or None if there is no such file."""
    if not path.is_file():
        return None
    return compute_file_checksum(path)
