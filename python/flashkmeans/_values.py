"""Which numbers can be clustered, and the types that hold them exactly."""

from __future__ import annotations

import numpy as np

from flashkmeans import _core
from flashkmeans._frameworks import NUMPY, Array, NumPy

STORED_TYPES = ("uint8", "int8", "float16", "bfloat16", "float32", "float64")  # In the order of DType.
_EXACT_TYPE = {
    **{name: name for name in STORED_TYPES},
    "bool": "uint8",
    **dict.fromkeys(("int16", "uint16"), "float32"),
    **dict.fromkeys(("int32", "uint32", "int64", "uint64"), "float64"),
}
_LARGEST_INTEGER = 2**53


def exact_type(name: str) -> str:
    if name not in _EXACT_TYPE:
        raise TypeError(f"cannot cluster values of type {name}; use integers or floats of at most 64 bits")
    return _EXACT_TYPE[name]


def import_in_place(array: Array, framework: NumPy) -> _core.Operand | None:
    """None if the library cannot read the array as it is."""
    # NumPy has bfloat16 only through ml_dtypes, and cannot export it.
    if framework is NUMPY and array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        return _core.import_array(array.view(np.uint16), True)
    return _core.import_array(framework.export(array), False)


def exact_copy(array: Array, framework: NumPy = NUMPY, first_row: int = 0) -> Array:
    """The same values, densely, in a type of the library."""
    name = framework.dtype_name(array)
    converted = framework.dense_copy(array, exact_type(name))
    if name in ("int64", "uint64") and 0 not in array.shape:
        with framework.scope(array):
            if max(float(converted.max()), -float(converted.min())) >= _LARGEST_INTEGER:
                _refuse_inexact_integers(framework.to_numpy(array), first_row)
    return converted


def _refuse_inexact_integers(values: Array, first_row: int) -> None:
    places = np.argwhere((values > _LARGEST_INTEGER) | (values < -_LARGEST_INTEGER))
    if len(places):
        place = tuple(places[0])
        where = f"row {place[1]} of problem {place[0]}" if values.ndim == 3 else f"row {first_row + place[0]}"
        raise ValueError(f"{where} holds {values[place]}, which is too large: integers may reach 2^53")
