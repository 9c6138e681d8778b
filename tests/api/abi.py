"""Usage: abi.py LIBRARY >tests/api/abi.txt

Lists what a compiled caller relies on, one fact a line. A later library must keep every line of a released list.
The layouts come from the debug information of the public headers, so the library itself needs none.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.dwarf.datatype_cpp import describe_cpp_datatype
from elftools.elf.elffile import ELFFile

INCLUDE = Path(__file__).parents[2] / "include"
KEEP_ALL_TYPES = ("-g", "-fno-eliminate-unused-debug-types", "-femit-class-debug-always")


def value(entry, attribute, default=None):
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return default if found is None else found.value


def name(entry):
    return value(entry, "name", b"").decode()


def children(entry, tag):
    declared = (child for child in entry.iter_children() if not value(child, "artificial"))
    return [child for child in declared if child.tag == f"DW_TAG_{tag}"]


def type_of(entry):
    return describe_cpp_datatype(entry) if "DW_AT_type" in entry.attributes else "void"


def class_facts(entry, owner):
    members = [member for member in children(entry, "member") if value(member, "data_member_location") is not None]
    virtuals = [method for method in children(entry, "subprogram") if value(method, "virtuality")]
    # A C struct states its size, so it may grow. An old C++ caller has neither room for a new member nor a value for
    # one in the padding, and its vtables end where they did.
    if not members or name(members[0]) != "struct_size":
        yield f"{owner}: {value(entry, 'byte_size')} bytes, {len(members)} members, {len(virtuals)} virtual functions"
    for member in members:
        if not name(member).endswith("_"):  # Private.
            yield f"{owner}.{name(member)} at {value(member, 'data_member_location')}: {type_of(member)}"
    for slot, method in enumerate(virtuals):
        yield f"{owner} virtual {slot}: {type_of(method)} {value(method, 'linkage_name').decode()}"


def scope_facts(scope, prefix=""):
    for entry in scope.iter_children():
        full_name = prefix + name(entry)
        if entry.tag == "DW_TAG_enumeration_type":
            for enumerator in entry.iter_children():
                scoped = f"{full_name}::{name(enumerator)}" if prefix else name(enumerator)
                if scoped.lower().startswith("flashkmeans"):
                    yield f"{scoped} = {value(enumerator, 'const_value')}"
        elif not full_name.startswith("flashkmeans") or value(entry, "declaration"):
            continue
        elif entry.tag == "DW_TAG_namespace":
            yield from scope_facts(entry, f"{full_name}::")
        elif entry.tag in ("DW_TAG_structure_type", "DW_TAG_class_type"):
            yield from class_facts(entry, full_name)
        elif entry.tag == "DW_TAG_variable" and not prefix:
            yield f"{full_name.removesuffix('_address')}: {type_of(entry)}"


def header_facts(c_functions, include=INCLUDE):
    headers = sorted(path for path in (include / "flashkmeans").iterdir() if path.name != "mpi.hpp")
    source = "".join(f'#include "{header}"\n' for header in headers)
    source += "".join(f"decltype(&{function}) {function}_address;\n" for function in c_functions)
    with tempfile.NamedTemporaryFile() as probe:
        compiler = ("g++", "-std=c++20", *KEEP_ALL_TYPES, "-I", include, "-c", "-x", "c++", "-", "-o", probe.name)
        subprocess.run(compiler, input=source, text=True, check=True)
        (unit,) = ELFFile(probe).get_dwarf_info().iter_CUs()
        return list(scope_facts(unit.get_top_DIE()))


def facts(library, include=INCLUDE):
    with open(library, "rb") as file:
        elf = ELFFile(file)
        (soname,) = elf.get_section_by_name(".dynamic").iter_tags("DT_SONAME")
        table = elf.get_section_by_name(".dynsym")
        symbols = sorted(symbol.name for symbol in table.iter_symbols() if symbol["st_shndx"] != "SHN_UNDEF")
    # The mangled name of a C++ function holds its parameters, but a C function's must be looked up.
    c_functions = [symbol for symbol in symbols if symbol.startswith("flashkmeans_")]
    others = [f"symbol {symbol}" for symbol in symbols if symbol not in c_functions]
    return [f"soname {soname.soname}", *others, *header_facts(c_functions, include)]


if __name__ == "__main__":
    print(*facts(sys.argv[1]), sep="\n")
