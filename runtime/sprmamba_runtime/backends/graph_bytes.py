"""Editing an ONNX file without the onnx package, which a target does not have."""

_FUNCTIONS = 25  # the number of that field of a model


def without_functions(model: bytes) -> bytes:
    """Drop the function bodies, which some runtimes prefer to a plugin of the same name."""
    kept = []
    start = 0
    while start < len(model):
        key, end = _varint(model, start)
        value, end = _varint(model, end)
        if key & 7 == 2:  # a model has only varints, and strings, which start with their length
            end += value
        if key >> 3 != _FUNCTIONS:
            kept.append(model[start:end])
        start = end
    return b"".join(kept)


def _varint(message: bytes, start: int) -> tuple[int, int]:
    """Its value and its end. Each byte holds seven bits, and the eighth says that more follow."""
    end = next(i for i in range(start, len(message)) if message[i] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * i for i, byte in enumerate(message[start:end])), end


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
