"""The README's chart, from the committed results: python -m benchmarks.chart."""

import json

from benchmarks.harness import RESULTS

RUNTIMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ours": "This toolkit"}
WIDTH = 440


def title(name):
    runtime, precision, *keyframes = name.split("_")
    return f"{RUNTIMES[runtime]}, {precision.upper()}{', keyframes' if keyframes else ''}"


def draw():
    results = json.loads((RESULTS / "pipeline_cpu.json").read_text())
    recording = results["h264_keyframe_30"]["ms"]
    live = {name: results["live_ms"][name] for name in recording if name in results["live_ms"]}
    panels = {
        "A decoded 1080p frame to its phase, ms": live,
        "1080p50 with a keyframe every 30 frames, ms per second of video": recording,
    }
    parts = []
    y = 0
    for heading, times in panels.items():
        y += 32
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{heading}</text>')
        for name in sorted(times, key=lambda name: (name.startswith("ours"), -times[name])):
            y += 24
            length = WIDTH * times[name] / max(times.values())
            colour = "#117733" if name.startswith("ours") else "#999999"
            parts += [
                f'<text x="210" y="{y}" text-anchor="end">{title(name)}</text>',
                f'<rect x="220" y="{y - 13}" width="{length:.1f}" height="17" fill="{colour}"/>',
                f'<text x="{226 + length:.1f}" y="{y}">{times[name]:g}</text>',
            ]
    machine = results["machine"]
    hardware = f"{machine['cores']} cores, {machine['cpu']}"
    sets = ", ".join(machine["instruction_sets"])
    parts.append(f'<text x="12" y="{y + 30}">{hardware} ({sets})</text>')
    (RESULTS.parents[1] / "docs/speed.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{y + 44}" font-size="13" '
        'font-family="sans-serif">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


if __name__ == "__main__":
    draw()
