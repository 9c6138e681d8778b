"""Chooses among the columns of what is in memory, by the rules that hold for files."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from flashkmeans._reading import native_options, readers, warn, with_python_terms


def choose_columns(width: int, names: Sequence[str], reading: dict[str, Any]) -> list[int] | None:
    """None if the options leave them as they are."""
    if "columns" not in reading and "drop_columns" not in reading:
        return None
    chosen: list[int] = with_python_terms(lambda: readers().choose_columns(native_options(reading), width, names))
    return chosen


def match_columns(
    chosen: list[int], names: Sequence[str], model_names: Sequence[str], were_listed: bool
) -> list[int] | None:
    """Those of the chosen columns that a model was fitted on, in its order. None if names cannot tell."""
    if not names or not model_names:
        return None
    chosen_names = [names[column] for column in chosen]
    if chosen_names == list(model_names):
        return chosen
    given, wanted = ({name.lower() for name in each} for each in (chosen_names, model_names))
    if given != wanted and (were_listed or (given.isdisjoint(wanted) and len(chosen) == len(model_names))):
        warn([f"the columns are matched by position, since their names differ from those fitted on, {model_names[:3]}"])
        return None
    return [chosen[index] for index in readers().find_columns(model_names, chosen_names)]


def warn_of_doubtful_names(chosen: list[int], names: Sequence[str]) -> None:
    with suppress(ImportError):  # A build without the readers has no rule for names.
        warn(f"x: {note}" for note in readers().doubtful_names(chosen, names))
