"""A task reads a file object that only the guarded block opens."""

# It fails with: 'source'

from concurrent.futures import ProcessPoolExecutor


def first_byte():
    source.seek(0)
    return source.read(1)


if __name__ == "__main__":
    with open("data.bin", "w+b", buffering=0) as source, ProcessPoolExecutor(1) as executor:
        source.write(b"xyz")
        print(executor.submit(first_byte).result())
