"""Editing an ONNX file without the onnx package, which a target does not have."""

from collections.abc import Iterator


def without_functions(model: bytes) -> bytes:
    """Drop the function bodies, which some runtimes prefer to a plugin of the same name."""
    return b"".join(field for number, field in _fields(model) if number != 25)


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0

    def varint() -> int:
        nonlocal position
        value = shift = 0
        while True:
            byte, position = message[position], position + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    while position < len(message):
        start, key, value = position, varint(), varint()  # a model has only varints and strings
        position += value if key & 7 == 2 else 0
        yield key >> 3, message[start:position]
