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
            byte = message[position]
            position += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value

    while position < len(message):
        start = position
        key = varint()
        value = varint()
        if key & 7 == 2:  # a model has only varints, and strings, which start with their length
            position += value
        yield key >> 3, message[start:position]


def integer_product() -> bytes:
    """A model that multiplies a uint8 matrix `a` by an int8 matrix `b`, giving `y`."""

    def field(number: int, *parts: bytes) -> bytes:
        content = b"".join(parts)  # each is under 128 bytes, so its length is one byte
        return bytes([number << 3 | 2, len(content)]) + content

    def tensor(role: int, name: bytes, element_type: int) -> bytes:
        return field(role, field(1, name), field(2, field(1, bytes([8, element_type]))))

    node = field(1, field(1, b"a"), field(1, b"b"), field(2, b"y"), field(4, b"MatMulInteger"))
    graph = field(
        7, node, field(2, b"g"), tensor(11, b"a", 2), tensor(11, b"b", 3), tensor(12, b"y", 6)
    )
    return bytes([8, 10]) + graph + field(8, bytes([16, 20]))  # IR version 10, opset 20
