"""`make zoo`: capture each architecture once, and compare its loss and gradients with eager's at another size.

The list was fixed before any of it was tried, and what fails stays in it.
"""

import multiprocessing
import sys
import time
import traceback
import warnings
from collections import Counter

import click
import numpy as np
import torch

import decomp
from tests.models.zoo import eager_step
from tests.zoo import from_diffusers, from_geometric, from_transformers, from_vision
from tests.zoo.entries import Loss

ENTRIES = {
    **{f"transformers/{name}": entry for name, entry in from_transformers.ENTRIES.items()},
    **from_vision.ENTRIES,
    **from_diffusers.ENTRIES,
    **from_geometric.ENTRIES,
}
#: Of the largest gradient. The libraries take some steps of a float64 model in float32.
TOLERANCES = {torch.float64: 1e-5, torch.float32: 1e-4}
LEAST_RIGHT = 90


def inputs_of(entry, sizes):
    return tuple(x.to(entry.dtype) if x.is_floating_point() else x for x in entry.data.draw(*sizes))


def first_difference(results, expected, tolerance):
    scale = max(np.abs(array).max(initial=0) for name, array in expected.items() if name.endswith(".grad"))
    for name, theirs in expected.items():
        slack = tolerance * (scale if name.endswith(".grad") else 1)
        if results[name].shape != theirs.shape or not np.allclose(results[name], theirs, tolerance, slack):
            return name
    return None


def outcome(name):
    """A verdict and its cause. A warning counts as a refusal, and so does a requirement that the other size breaks."""
    entry = ENTRIES[name]
    torch.manual_seed(0)
    module = Loss(entry)
    example, other = inputs_of(entry, entry.data.captured_at), inputs_of(entry, entry.data.run_at)
    expected = eager_step(module, other)
    try:
        step = decomp.from_torch(module, example, entry.data.dynamic, backward=True)
        results = decomp.compile(step, "numpy")(*(x.numpy() for x in other))
    except (decomp.DecompError, decomp.CaptureWarning) as error:
        return "refused", " ".join(str(error).split())
    differing = first_difference(results, expected, TOLERANCES[entry.dtype])
    return ("right", "") if differing is None else ("wrong", f"{differing} differs")


def reported(name):
    start = time.process_time()
    try:
        verdict, cause = outcome(name)
    except Exception:
        verdict, cause = "crashed", traceback.format_exc(limit=-4)
    print(f"{verdict:8}{name} ({time.process_time() - start:.0f} s) {cause}", flush=True)
    return verdict


@click.command()
@click.argument("words", nargs=-1)
@click.option("--jobs", default=1)
def main(words, jobs):
    """Try the architectures that have one of these words in their names, or all."""
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", decomp.CaptureWarning)
    torch.set_num_threads(1)
    names = [name for name in ENTRIES if not words or any(word in name for word in words)]
    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        counts = Counter(pool.imap_unordered(reported, names))
    print(f"Of {len(names)}: {', '.join(f'{count} {verdict}' for verdict, count in counts.most_common())}.")
    sys.exit(bool(counts["wrong"] or counts["crashed"] or (not words and counts["right"] < LEAST_RIGHT)))


if __name__ == "__main__":
    main()
