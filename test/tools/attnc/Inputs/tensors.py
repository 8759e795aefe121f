"""Writes and prints safetensors files for the tests, with no library that could share a fault with attnc.

make FILE NAME:DTYPE:SHAPE:VALUES...   values are spread evenly: 0,1 is half zeros, then half ones;
                                       `normal` draws them at random, always the same
raw FILE HEADER BYTES                  any header, then that many bytes
show FILE                              runs of equal values, to three digits
"""

import itertools
import json
import math
import random
import struct
import sys
from pathlib import Path

CODES = {"F16": "e", "F32": "f", "F64": "d", "I8": "b", "I32": "i", "I64": "q", "U8": "B"}
CODES |= {"BF16": "H", "F8_E4M3": "B", "F8_E5M2": "B"}  # given and shown as bits


def write(path, header, data):
    Path(path).write_bytes(struct.pack("<Q", len(header)) + header.encode() + data)


def make(path, *tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for tensor in tensors:
        name, dtype, extents, listed = tensor.split(":")
        shape = [int(extent) for extent in extents.split("x") if extent]
        count, draws = math.prod(shape), random.Random(name)
        values = [draws.gauss(0, 1) for _ in range(count)] if listed == "normal" else json.loads(f"[{listed}]")
        packed = struct.pack(f"<{count}{CODES[dtype]}", *(values[i * len(values) // count] for i in range(count)))
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(packed)]}
        data += packed
    write(path, json.dumps(header), data)


def raw(path, header, count):
    write(path, header, bytes(int(count)))


def show(path):
    content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    for name, entry in sorted(json.loads(content[8:start]).items()):
        begin, end = (start + offset for offset in entry["data_offsets"])
        code = CODES[entry["dtype"]]
        assert begin % struct.calcsize(code) == 0
        values = (f"{value + 0:.3g}" for (value,) in struct.iter_unpack(code, content[begin:end]))
        runs = (f"{len(list(run))}*{value}" for value, run in itertools.groupby(values))
        print(name, entry["dtype"], entry["shape"], *runs)


{"make": make, "raw": raw, "show": show}[sys.argv[1]](*sys.argv[2:])
