"""The command's reading options, and what the readers have to say."""

from __future__ import annotations

import operator
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, TypeVar

import numpy as np

from flashkmeans._options import whole

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
else:
    from typing_extensions import Unpack as Unpack

if TYPE_CHECKING:
    from types import FrameType

    from flashkmeans._files import Options

_Value = TypeVar("_Value")
Columns = str | Sequence[str | int]


class Reading(TypedDict, total=False):
    """How `x` is read. Each is the command's flag of that name."""

    dataset: str | None
    columns: Columns | None
    drop_columns: Columns | None
    separator: str | None
    header: bool | Literal["yes", "no"] | None
    decimal: Literal["point", "comma", ".", ","] | None
    dtype: Any
    dims: int | None
    id_column: str | None
    missing: Literal["refuse", "skip"] | None


class Limits(NamedTuple):
    """What the readers may use. 0 is no stated limit."""

    memory: int = 0
    threads: int = 0


NO_LIMITS = Limits()


class InputWarning(UserWarning):
    """A choice that was made for you, or a doubt about the input. The command prints these as notes."""

    __module__ = "flashkmeans"


_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "blank": " ", "bar": "|"}
_HEADERS = {None: None, True: True, False: False, "yes": True, "no": False}
_DECIMAL_COMMAS = {None: None, "point": False, ".": False, "comma": True, ",": True}
_SKIPS = {None: False, "refuse": False, "skip": True}
_FLAG = re.compile(
    r"(?<![^\s(`])--(metric|{})\b(?: (\d[\d,-]*|yes|no|skip|cosine|dot|l2|point|bf16|{})\b)?".format(
        "|".join(name.replace("_", "-") for name in Reading.__annotations__), "|".join(filter(str.isalpha, _SEPARATORS))
    )
)


def given_options(reading: Reading) -> dict[str, Any]:
    for name in reading.keys() - Reading.__annotations__.keys():
        raise TypeError(f"there is no option '{name}'")
    return {
        name: value for name, value in reading.items() if value is not None and (name != "missing" or value != "refuse")
    }


def readers() -> Any:
    """The module that brings in HDF5, so it is loaded only when needed."""
    try:
        from flashkmeans import _files
    except ImportError as error:
        raise ImportError(f"this needs a flashkmeans that was built with its file readers: {error}") from error
    return _files


def native_options(reading: dict[str, Any], role: str = "rows", limits: Limits = NO_LIMITS) -> Options:
    separator = _SEPARATORS.get(reading.get("separator", ""), reading.get("separator"))
    if separator is not None and not (isinstance(separator, str) and len(separator) == 1 and separator.isascii()):
        raise ValueError(f"separator is {separator!r}, but must be one character, or one of {list(_SEPARATORS)}")
    dtype = reading.get("dtype", "")
    if not isinstance(dtype, str):
        dtype = np.dtype(dtype).name if np.dtype(dtype).isnative else np.dtype(dtype).str
    options: Options = readers().make_options(
        role=role,
        dataset=str(reading.get("dataset", "")),
        columns=_column_list("columns", reading),
        drop_columns=_column_list("drop_columns", reading),
        separator=separator,
        header=_choose("header", reading, _HEADERS),
        decimal_comma=_choose("decimal", reading, _DECIMAL_COMMAS),
        dtype=dtype,
        dims=whole("dims", reading.get("dims", 0)),
        id_column=str(reading.get("id_column", "")),
        skip_missing=_choose("missing", reading, _SKIPS),
        memory_budget=limits.memory,
        threads=limits.threads,
    )
    return options


def _choose(name: str, reading: dict[str, Any], choices: Mapping[Any, bool | None]) -> bool | None:
    # pandas' header=0 means that there is one, and would pass for False.
    if (value := reading.get(name)) not in choices or type(value) is int:
        raise ValueError(f"{name} is {value!r}, but must be one of {list(choices)}")
    return choices[value]


def _column_list(name: str, reading: dict[str, Any]) -> str:
    """In the command's notation, which counts from 1."""
    columns = reading.get(name, "")
    if isinstance(columns, str):
        return columns
    if not isinstance(columns, Iterable):
        raise TypeError(f"{name} is {columns!r}, but must be a list, or a text such as 'mass,5-9'")
    items = []
    for column in columns:
        if isinstance(column, str):
            items.append('"{}"'.format(column.replace('"', '""')))
        elif isinstance(column, (bool, np.bool_)) or (position := operator.index(column) + 1) < 1:
            raise ValueError(f"{name} holds {column}, but takes names, and positions from 0")
        else:
            items.append(f"{position}-{position}")  # A range is never taken for a name.
    if not items and name == "columns":
        raise ValueError("columns is empty")
    return ",".join(items)


def in_python_terms(message: str) -> str:
    """`--drop-columns 3` becomes `drop_columns="3"`."""
    return _FLAG.sub(lambda flag: flag[1].replace("-", "_") + (f'="{flag[2]}"' if flag[2] else "="), message)


def with_python_terms(read: Callable[[], _Value]) -> _Value:
    try:
        return read()
    except (ValueError, OSError) as error:
        error.args = (in_python_terms(str(error)),)
        raise


def warn(notes: Iterable[str]) -> None:
    """Points at the caller's line, however deep in the package this is."""
    for note in notes:
        level = 1
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_globals.get("__package__") == __package__:
            frame, level = frame.f_back, level + 1
        warnings.warn(in_python_terms(note), InputWarning, stacklevel=level)
