"""Locate bundled data files, and read versioned files with strict validation."""

import json
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from qrp_hw.exceptions import InputError
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.user_paths import expand_user_path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the data directories inside the package, and a checkout has them beside it.
_DATA_DIRECTORY = _PACKAGE_DIRECTORY / "data"
if not _DATA_DIRECTORY.is_dir():
    _DATA_DIRECTORY = _PACKAGE_DIRECTORY.parent
# The subdirectory and the suffix of each kind of bundled file.
_BUNDLED_KINDS = {"spec": ("circuits", ".toml"), "calibration": ("calibration", ".json")}
MAX_FILE_BYTES = 64_000_000


class NewerVersionError(InputError):
    """A file has a format version that only a newer release can read."""


class StrictModel(BaseModel):
    """Base class of file schemas: immutable, with finite numbers and no unknown keys.

    A field's stored key is its alias, or else its name. Stored keys never change: to rename a
    field, declare it as `new_name: Annotated[T, Field(alias="stored_key")]`. Constructors take
    field names, and `model_dump` and `parse_model` use stored keys.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )


def make_optional_field(default: object = None) -> Any:
    """Return a pydantic field that is omitted from a stored file while it equals `default`."""
    return Field(default, exclude_if=lambda value: value == default)


class ExtensibleModel(StrictModel):
    """A `StrictModel` whose fields from `make_optional_field` belong to format version 2.

    A release that reads only version 1 can open every file that does not use those fields.
    """

    def list_set_version_2_fields(self) -> list[str]:
        """Return the names of the version 2 fields whose values differ from their defaults."""
        return [
            name
            for name, field in type(self).model_fields.items()
            if field.exclude_if and not field.exclude_if(getattr(self, name))
        ]


def parse_model[M: StrictModel](model_type: type[M], content: Mapping[str, object]) -> M:
    """Return a `model_type` built from the parsed file `content`, ignoring the key `version`.

    The keys must be the fields' aliases, where they have one.

    Raises:
        ValidationError: A key is missing or unknown, or a value is invalid.
    """
    fields = {key: value for key, value in content.items() if key != "version"}
    return model_type.model_validate(fields, by_alias=True, by_name=False)


def list_bundled_files(kind: str) -> dict[str, Path]:
    """Return the paths of the package's files of `kind`, "spec" or "calibration", by stem."""
    if kind not in _BUNDLED_KINDS:
        return {}
    subdirectory, suffix = _BUNDLED_KINDS[kind]
    paths = sorted((_DATA_DIRECTORY / subdirectory).glob(f"*{suffix}"))
    return {path.stem: path for path in paths}


def locate_file(kind: str, source: StrPath) -> Path:
    """Return the path of `source`, which is the name of a bundled file of `kind`, or a path.

    A name may be in any letter case, and may have the prefix "ibm_".

    Raises:
        InputError: There is no such file, or it exceeds `MAX_FILE_BYTES`.
    """
    bundled_files = list_bundled_files(kind)
    if isinstance(source, str):
        name = source.lower().removeprefix("ibm_")
        if name in bundled_files:
            return bundled_files[name]
    path = expand_user_path(source)
    if not path.is_file():
        alternatives = f", or one of: {', '.join(bundled_files)}" if bundled_files else ""
        raise InputError(f"There is no {kind} {str(source)!r}. Give a file{alternatives}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES // 10**6} MB, too large to be a {kind}.")
    return path


def describe_error(error: Exception) -> str:
    """Return the message of `error`. For a `ValidationError`, it is the first key and its cause."""
    if not isinstance(error, ValidationError):
        return str(error)
    first_error = error.errors()[0]
    key_path = ".".join(map(str, first_error["loc"]))
    cause = first_error["msg"].removeprefix("Value error, ")
    return f"{key_path}: {cause}".removeprefix(": ")


def read_versioned_file[T](
    path: Path,
    kind: str,
    max_version: int,
    parse: Callable[[str], object],
    build: Callable[[JsonObject], T],
) -> T:
    """Parse a file, check its format version, and return the object that `build` makes of it.

    Args:
        path: The file.
        kind: What error messages call the file, such as "spec".
        max_version: The highest format version that this release reads.
        parse: Converts the file's text to its content.
        build: Converts the content to the result. It raises ValueError if that is invalid.

    Raises:
        NewerVersionError: The file's version is above `max_version`.
        InputError: The file is unreadable or invalid. The message names the file and the cause.
    """
    error_type = InputError
    try:
        text = path.read_text(encoding="utf-8-sig")
        if not text.strip():
            raise ValueError("it is empty")
        content = parse(text)
        if not isinstance(content, dict):
            content = {}
        version = content.get("version")
        if type(version) is not int or version < 1:
            suffix = "" if version is None else f", not {version!r:.40}"
            raise ValueError(f"it needs the key version, with the integer {max_version}{suffix}")
        if version > max_version:
            raise NewerVersionError(
                f"it has version {version}, from a newer qrp-hw; upgrade to open it"
            )
        return build(content)
    except NewerVersionError as error:
        error_type = NewerVersionError
        cause = str(error)
    except json.JSONDecodeError as error:
        cause = f"it is not valid JSON. {error}"
    except tomllib.TOMLDecodeError as error:
        cause = f"it is not valid TOML. {error}"
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text; save it as such"
    except (ValueError, OSError, OverflowError, RecursionError) as error:
        cause = describe_error(error)
    raise error_type(f"Cannot use {path} as a {kind}: {cause.rstrip('.')}.")
