"""The README's chart, from the committed results: python -m benchmarks.chart."""

import json

from benchmarks.harness import RESULTS

NAMES = {
    "research": "PyTorch, history run again",
    "stock_fp32": "Stock export, FP32",
    "stock_int8": "Stock export, INT8",
    "ours_fp32": "This toolkit, FP32",
    "ours_int8": "This toolkit, INT8",
    "ours_int8_keyframes": "INT8 with --keyframes 0.5",
}
WIDTH = 440


def draw():
    results = json.loads((RESULTS / "pipeline_cpu.json").read_text())
    panels = {
        "Decoded 1080p frame to phase at minute 60, ms": results["latency"]["ms"],
        "1080p50 recording with a keyframe every 30 frames, ms per second of video": results[
            "h264_keyframe_30"
        ]["ms_per_video_second"],
    }
    parts, y = [], 0
    for title, times in panels.items():
        parts.append(f'<text x="12" y="{(y := y + 32)}" font-weight="bold">{title}</text>')
        full = 1.25 * times["stock_fp32"]  # a longer bar is cut, and marked
        for name, ms in times.items():
            y, length = y + 24, WIDTH * min(1, ms / full)
            colour = "#117733" if name.startswith("ours") else "#999999"
            parts += [
                f'<text x="200" y="{y}" text-anchor="end">{NAMES[name]}</text>',
                f'<rect x="210" y="{y - 13}" width="{length:.1f}" height="17" fill="{colour}"/>',
                f'<text x="{216 + length:.1f}" y="{y}">{ms:g}{" (cut)" * (ms > full)}</text>',
            ]
    machine = results["machine"]
    parts.append(f'<text x="12" y="{y + 30}">{machine["cores"]} cores, {machine["cpu"]}</text>')
    (RESULTS.parents[1] / "docs/speed.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{y + 44}" font-size="13" '
        'font-family="sans-serif">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


if __name__ == "__main__":
    draw()
