"""`sprm-bench`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from sprmamba_runtime._util.files import check_not_an_input, check_writable, new_file
from sprmamba_runtime._util.tables import table
from sprmamba_runtime._util.times import clock
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.cli.console import new_app, run_app
from sprmamba_runtime.cli.options import ModelOption

app = new_app()


@app.command()
def bench(
    model: ModelOption = None,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: all that work here.")
    ] = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One of yours. Default: a drawn 1080p clip.")
    ] = None,
    json_file: Annotated[
        Path | None,
        typer.Option("--json", metavar="FILE", help="Write the results, hardware and versions."),
    ] = None,
    frames: Annotated[
        int, typer.Option(min=2, max=100_000, metavar="N", help="Timed at each point of a case.")
    ] = 60,
    hours: Annotated[
        float, typer.Option(min=0, max=24, help="How far into the case the second point is.")
    ] = 3,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
) -> None:
    """Measure a bundle's latency, throughput, memory and answers on this machine."""
    from sprmamba_runtime.bench.suite import passed, run_suite

    bundle = Bundle.open(model)
    check_not_an_input([json_file], [video, *bundle.files])
    if json_file:
        check_writable(json_file, overwrite)
    record = run_suite(bundle, backend, video, frames, round(3600 * hours))
    typer.echo(report(record))
    if json_file:
        with new_file(json_file, overwrite) as scratch:
            scratch.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    raise typer.Exit(0 if passed(record) else 1)


def main() -> None:
    run_app(app)


_PARTS = ("decode", "preprocess", "backbone", "temporal", "frame_to_phase")


def report(record: dict[str, Any]) -> str:
    machine = record["machine"]
    hardware = ", ".join(filter(None, [machine["CPU"], machine["GPU"]]))
    parts = [f"{hardware}. Model: {record['model']['precision']}. Input: {record['input']}."]
    for name, own in record["backends"].items():
        if "error" in own:
            parts.append(f"{name} failed: {own['error']}")
            continue
        early, late = own["latency_ms"].values()
        later = f"from {clock(own['late_from_s'])}: p50"
        heading = f"{name}, ms", "p50", "p95", "p99", "max", later, "p95", "p99", "max"
        timed = [part for part in _PARTS if part in early]
        rows = [(p.replace("_", " "), *early[p].values(), *late[p].values()) for p in timed]
        lines = [table([heading, *rows])]
        for key in ("batch", "streams"):
            rates = own.get(f"frames_per_s_by_{key}")
            if rates:
                figures = ", ".join(f"{n}: {rate:.0f}" for n, rate in rates.items())
                lines.append(f"Frames a second, by {key}: {figures}.")
        if "video_hours_per_hour" in own:
            lines.append(f"Recordings: {own['video_hours_per_hour']:.1f} hours an hour.")
        on_gpu = "" if own["gpu_mb"] is None else f", GPU memory {own['gpu_mb']:.0f} MB"
        lines.append(
            f"First result after {own['start_up_s']:.2f} s. "
            f"Peak memory {own['peak_host_mb']:.0f} MB{on_gpu}."
        )
        lines.append(f"Self-test: {'passed' if own['self_test']['passed'] else 'FAILED'}.")
        parts.append("\n".join(lines + [f"  {check}" for check in own["self_test"]["checks"]]))
    return "\n\n".join(parts)
