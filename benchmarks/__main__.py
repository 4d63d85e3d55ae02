"""`python -m benchmarks [PART]...`: run it on a quiet machine."""

import os
import warnings

import click
import torch

from benchmarks import (
    calls,
    capture,
    ceilings,
    decomposition,
    kernels,
    layers,
    optimizer,
    recomputation,
    sequences,
    steps,
    tiles,
)
from benchmarks.cases import CASES
from benchmarks.layer_cases import LAYERS
from benchmarks.models import STEPS
from benchmarks.report import megabytes, print_cells, print_heading, print_summary, timing_cells, timing_columns
from benchmarks.timing import EAGER, INDUCTOR, OURS, XLA
from decomp.runtime.machine import usable_cores

PARTS = (
    "kernels",
    "layers",
    "steps",
    "starts",
    "tiles",
    "sequences",
    "optimizer",
    "recomputation",
    "decomposition",
    "capture",
    "call",
)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--only", multiple=True, help="A kernel, layer or training step to run, by name. May be repeated.")
def main(parts: tuple[str, ...], only: tuple[str, ...]) -> None:
    """Time primdecomp beside its peers, each on every usable core. Times are medians, in milliseconds."""
    os.environ["PYTHONWARNINGS"] = "ignore"
    warnings.simplefilter("ignore")
    parts = parts or PARTS
    if "kernels" in parts:
        run_kernels(only)
    if "layers" in parts:
        run_layers(only)
    if "steps" in parts:
        run_steps(only)
    if "starts" in parts:
        run_starts(only)
    if "tiles" in parts:
        run_tiles()
    if "sequences" in parts:
        run_sequences(only)
    if "optimizer" in parts:
        run_optimizer()
    if "recomputation" in parts:
        recomputation.run()
    if "decomposition" in parts:
        run_decomposition()
    if "capture" in parts:
        run_capture()
    if "call" in parts:
        run_call()


def run_kernels(only: tuple[str, ...]) -> None:
    threads, rows = usable_cores(), []
    torch.set_num_threads(threads)
    limits = ceilings.measure(threads)
    print(f"{threads} threads: {limits.bytes_per_second / 1e9:.0f} GB/s, {limits.flops_per_second / 1e9:.0f} GFLOP/s.")
    print_heading("Kernels", [*timing_columns("Gradient of", [EAGER, INDUCTOR, XLA]), "Our share"])
    for case in CASES:
        for row in kernels.measure(case, threads, limits) if case.name in only or not only else ():
            print_cells([*timing_cells(row), row.share])
            rows.append(row)
    print_summary("Over the fastest peer", rows)


def run_layers(only: tuple[str, ...]) -> None:
    threads, rows = usable_cores(), []
    torch.set_num_threads(threads)
    print_heading("Layers, forward and backward", ["Layer", "Shape", OURS, EAGER, "Over eager"])
    for layer in LAYERS:
        if layer.name in only or not only:
            rows.append(layers.measure(layer, threads))
            print_cells(timing_cells(rows[-1].beside(EAGER)))
    print_summary("Over eager", rows, EAGER)
    products = [row.beside(layers.BLAS) for row in rows if layers.BLAS in row.seconds]
    if products:
        print_heading("Matrix products", ["Layer", "Shape", OURS, layers.BLAS, "Over BLAS"])
        for row in products:
            print_cells(timing_cells(row))


def run_steps(only: tuple[str, ...]) -> None:
    print_heading("Training steps", timing_columns("Step", [EAGER, INDUCTOR]))
    for name in STEPS:
        if name in only or not only:
            print_cells(timing_cells(steps.measure(name, usable_cores())))


def run_starts(only: tuple[str, ...]) -> None:
    starts = ["Cold start", f"{INDUCTOR}'s", "Ratio", "Warm start", "Libraries rebuilt"]
    print_heading("Starts and memory", ["Step", *starts, "Peak memory", f"{EAGER}'s"])
    for name in STEPS:
        if name in only or not only:
            cold, warm, rebuilt, peaks = steps.measure_start(name, usable_cores())
            seconds = [f"{cold[OURS]:.1f} s", f"{cold[INDUCTOR]:.0f} s", f"{cold[INDUCTOR] / cold[OURS]:.1f}x"]
            print_cells([name, *seconds, f"{warm:.1f} s", rebuilt, *map(megabytes, peaks.values())])


def run_tiles() -> None:
    print_heading("Tiled steps", ["Step", "Tokens", OURS, EAGER, "Over eager", "Peak memory", f"{EAGER}'s"])
    for case in tiles.CASES:
        row, peaks = tiles.measure(case, usable_cores())
        print_cells([*timing_cells(row), *map(megabytes, peaks.values())])


def run_sequences(only: tuple[str, ...]) -> None:
    print_heading("Recurrent networks and experts", ["Step", "Shape", OURS, EAGER, "Over eager"])
    for name in sequences.STEPS:
        if name in only or not only:
            print_cells(timing_cells(sequences.measure(name, usable_cores())))


def run_optimizer() -> None:
    row, peaks = optimizer.measure(usable_cores())
    print_heading(
        "A step with its optimizer", [*timing_columns("Step", [EAGER, INDUCTOR]), "Peak memory", f"{EAGER}'s"]
    )
    print_cells([*timing_cells(row), *map(megabytes, peaks.values())])


def run_decomposition() -> None:
    ours, theirs = decomposition.beside_pytorch()
    print_heading(f"Decomposing {decomposition.MODEL}", ["", OURS, "PyTorch", "Ratio"])
    for name, our, their in zip(("Capture", "Decomposition"), ours, theirs):
        print_cells([name, f"{our:.2f} s", f"{their:.1f} s", f"{their / our:.1f}x"])
    growths = decomposition.as_graphs_grow()
    print_heading("Large graphs", ["Nodes", *growths[0].seconds, "Peak memory"])
    for nodes, seconds, peak in growths:
        print_cells([f"{nodes:,}", *(f"{each:.2f} s" for each in seconds.values()), megabytes(peak)])


def run_capture() -> None:
    weights, peak = capture.measure()
    sizes = f"by {peak / 1e6:.0f} MB: {peak / weights:.1f} times its {weights / 1e6:.0f} MB of weights"
    print(f"\n## Capture\n\nCapturing a training step of {capture.MODEL} raises the peak memory {sizes}.")


def run_call() -> None:
    seconds = calls.measure()
    times = f"{1e6 * seconds[OURS]:.1f} µs, and one eager op {1e6 * seconds[EAGER]:.1f} µs"
    print(f"\n## A tiny graph\n\nA call takes {times}: {seconds[OURS] / seconds[EAGER]:.1f} ops' worth.")


if __name__ == "__main__":
    main()
