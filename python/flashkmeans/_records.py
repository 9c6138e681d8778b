"""Named tuples that can gain figures without getting longer."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

_Self = TypeVar("_Self", bound="Extensible")


class Extensible:
    """Precedes a named tuple among a class's bases. What that class declares, with a default, is read by name only.

    Programs unpack the tuple, so its own fields must never change. A pickle from before a figure gets the default.
    """

    _fields: ClassVar[Any]
    _named_only: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        cls._named_only = (*getattr(cls, "_named_only", ()), *inspect.get_annotations(cls))

    @classmethod
    def _of(cls: type[_Self], *values: Any) -> _Self:
        """From the library's figures: the tuple's fields, then as many of the others as it knew."""
        length = len(cls._fields)
        return cls(*values[:length], **dict(zip(cls._named_only, values[length:], strict=False)))

    # Type checkers keep the signatures of the named tuple.
    if not TYPE_CHECKING:

        def __new__(cls, *values, **named):
            figures = {name: named.pop(name) for name in cls._named_only if name in named}
            record = super().__new__(cls, *values, **named)
            vars(record).update(figures)
            return record

        def _replace(self, **changes):
            return type(self)(**{**self._asdict(), **vars(self), **changes})

        __replace__ = _replace

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={getattr(self, name)!r}" for name in (*self._fields, *self._named_only))
        return f"{type(self).__name__}({figures})"
