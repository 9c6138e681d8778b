"""Write a few valid inputs for each fuzz target, into FOLDER/TARGET/.

Usage: seeds.py FOLDER
"""

import gzip
import io
import json
import struct
import sys
import zipfile
import zlib
from pathlib import Path

VALUES = struct.pack("<12f", *range(1, 13))
TABLES = [
    "a,b,c\n1.5,-2,3e1\n4,5,6\n7,8,9\n",
    "sep=;\r\nTitle;;\r\n\r\na;b;c\r\nm;kg;%\r\n1,5;1.234,5;\u22123\r\n4;5;6\r\n;;\r\n",
    ',0,1\n0,"1,234.5",2\n1,3,4\n2,nan,#N/A\n',
    'id,text,vector\n1,"a ""b""\nc","[1, 2]"\n2,2024-01-31,"[3 4]"\n3,Total,"[5,6]"\n',
    "# a b\n2 3\nthe 1 2 1.0D+00\nof 4 5 6\n",
    "% c\n@relation r\n@attribute 'a b' real\n@attribute c {x,y}\n@data\n1.5,'x'\n%\n2,y\n",
    "a 1 2\n# 3 4\nb c 5 6\n",
    "0\t1\t2\n0.5\t1.5\t2.5\n",
]


def with_options(content: bytes, name: int = 0, element_type: int = 0, dims: int = 0) -> bytes:
    """Put the bytes in front that targets.cpp turns into a file name and options."""
    return bytes([name, 0, element_type, dims, 0, 0, 0, 0]) + content


def npy(descr: object, shape: tuple[int, ...], fortran: bool = False, version: int = 1) -> bytes:
    header = repr({"descr": descr, "fortran_order": fortran, "shape": shape}).encode() + b"\n"
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    return b"\x93NUMPY" + bytes([version, 0]) + length + header + VALUES


def npz(array: bytes, method: int) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(zipfile.ZipInfo("x.npy"), array, method)
        archive.writestr(zipfile.ZipInfo("y.npy"), npy("<f4", (12,)), method)
    return out.getvalue()


def as_zip64(archive: bytes) -> bytes:
    body, end = archive[:-22], archive[-22:]
    size, offset = struct.unpack("<II", end[12:20])
    end64 = struct.pack("<4sQ12x4Q", b"PK\x06\x06", 44, 2, 2, size, offset)
    return body + end64 + struct.pack("<4sIQI", b"PK\x06\x07", 0, len(body), 1) + end


def safetensors(dtype: str, shape: list[int]) -> bytes:
    tensor = {"dtype": dtype, "shape": shape, "data_offsets": [0, len(VALUES)]}
    header = json.dumps({"__metadata__": {}, "x": tensor}).encode()
    return struct.pack("<Q", len(header)) + header + VALUES


def chunks() -> list[bytes]:
    lz4_block = b"\x4fabcd\x04\x00\x05\x50efghi"
    encoded = [
        b"\x03abcd\xe0\x10\x03\x20\x00",
        struct.pack(">QII", 33, 33, len(lz4_block)) + lz4_block,
        zlib.compress(VALUES),
        b"\x28\xb5\x2f\xfd\x20\x04\x21\x00\x00abcd",
        VALUES * 8,
        VALUES * 8,
        b"(lp0\n(Va\\u70b9\np1\nI7\ntp2\nag1\na.",
    ]
    rooms = [255, 255, 255, 255, 0, 3, 0]
    return [struct.pack("<BH", codec, rooms[codec]) + chunk for codec, chunk in enumerate(encoded)]


def seeds() -> dict[str, list[bytes]]:
    arrays = [npy("<f4", (4, 3)), npy(">i2", (6, 4), True, 2), npy("<u8", (1, 2, 3)), npy([("a", "<f4")], (12,))]
    archives = [npz(array, method) for array in arrays[:2] for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)]
    texts = [table.encode() for table in TABLES]
    texts += [gzip.compress(texts[0], mtime=0), TABLES[1].encode("utf-16"), TABLES[0].encode("utf-16-be")]
    return {
        "npy": [with_options(array) for array in arrays],
        "npz": [with_options(archive) for archive in (*archives, as_zip64(archives[0]))],
        "safetensors": [with_options(safetensors("F32", [4, 3])), with_options(safetensors("BF16", [2, 3, 4]))],
        "vecs": [with_options((struct.pack("<i", dims) + VALUES) * 3, name) for name, dims in ((1, 12), (2, 48))],
        "bin": [with_options(struct.pack("<II", 4, dims) + VALUES, name) for name, dims in ((4, 3), (5, 12), (7, 3))],
        "word2vec": [with_options(b"2 12\n" + (b"word " + VALUES + end) * 2) for end in (b"", b"\n")],
        "raw": [with_options(VALUES, element_type=5, dims=3)],
        "text": [with_options(text) for text in texts],
        "codecs": chunks(),
    }


def main() -> None:
    for target, inputs in seeds().items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(inputs):
            (folder / f"seed-{number}").write_bytes(content)


if __name__ == "__main__":
    main()
