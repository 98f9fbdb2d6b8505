"""What a tower sends when it has no picture, and recordings that hold some of it."""

import av
import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tests.clips import draw

SIZE = (320, 180)
KINDS = ["black", "blue with text", "smptebars", "smptehdbars", "pal75bars", "pal100bars"]


def blank(kind, size=SIZE):
    if kind.endswith("bars"):
        with av.open(f"{kind}=size={size[0]}x{size[1]}", format="lavfi") as source:
            return next(source.decode(video=0)).to_ndarray(format="rgb24")
    colour, _, text = kind.partition(" ")
    image = Image.new("RGB", size, colour)
    if text:
        font = ImageFont.load_default(size[1] // 9)
        centre = (size[0] / 2, size[1] / 2)
        ImageDraw.Draw(image).text(centre, "NO SIGNAL", "white", font, "mm", stroke_width=1)
    return np.array(image)


def through_a_cable(rgb, rng, sigma=6):
    """Softened, with noise on each pixel and each line, and a hum bar."""
    rows = len(rgb)
    hum = np.sin(np.arange(rows) * 7 / rows + rng.uniform(0, 7))[:, None, None]
    noise = rng.normal(0, 1, rgb.shape) + rng.normal(0, 0.25, (rows, 1, 1)) + hum / 3
    return np.clip(cv2.blur(rgb, (3, 1)) + sigma * noise, 0, 255).astype(np.uint8)


def pictures(first, count):
    return [cv2.resize(draw(7 * number), SIZE) for number in range(first, first + count)]


def write_frames(path, frames, rate=1):
    """Without loss, so that a frame is the same whatever came before it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", rate, {"qp": "0", "preset": "ultrafast", "g": "5"})
        stream.codec_context.width, stream.codec_context.height = SIZE
        for rgb in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        file.mux(stream.encode())
    return path
