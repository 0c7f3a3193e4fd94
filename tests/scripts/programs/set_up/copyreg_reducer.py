"""The script teaches pickle how to carry a type."""

import copyreg
import struct
from concurrent.futures import ProcessPoolExecutor


def reduce_struct(layout):
    return struct.Struct, (layout.format,)


copyreg.pickle(struct.Struct, reduce_struct)
HEADER = struct.Struct("<HH")


def parse(data, body):
    return HEADER.unpack_from(data), body.unpack_from(data, HEADER.size)


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(parse, bytes(range(6)), struct.Struct("BB")).result())
