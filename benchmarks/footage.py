"""Real footage, by default as 1080p50. It needs the ffmpeg command."""

import subprocess

FPS, PART_S = 50, 20
ENCODINGS = {
    "h264_keyframe_30": ["-c:v", "libx264", "-g", "30", "-sc_threshold", "0"],
    "h264_keyframe_250": ["-c:v", "libx264", "-g", "250", "-sc_threshold", "0"],
}


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def repeated(part, length_s):
    path = part.with_stem(f"{part.stem}_{length_s}")
    ffmpeg("-stream_loop", length_s // PART_S - 1, "-i", part, "-c", "copy", path)
    return path


def make_part(footage, path, encoding, picture="scale=1920:1080", fps=FPS):
    """One that is already there is used again."""
    if path.exists():
        return path
    # Played at double speed, so that no frame is a cheap copy of the one before.
    scale = ["-vf", f"setpts=N/{FPS}/TB,{picture}", "-r", fps, "-an", "-t", PART_S]
    ffmpeg("-stream_loop", -1, "-i", footage, *scale, *encoding, "-preset", "fast", path)
    return path
