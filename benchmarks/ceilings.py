"""This machine's memory bandwidth and peak arithmetic, which a kernel's speed is a share of."""

import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

#: As large as one array of the kernels, so that the caches help as much as they help those.
_ELEMENTS = 2**22
_TRIES = 7


class Ceilings(NamedTuple):
    bytes_per_second: float
    flops_per_second: float


def measure(threads: int) -> Ceilings:
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder, "ceilings.so"), Path(__file__).with_suffix(".c")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", built], check=True)
        library = ctypes.CDLL(str(built))
    library.multiply_add.restype = library.add_arrays.restype = ctypes.c_double
    arrays = np.ones((threads, 3, _ELEMENTS // threads), np.float32)

    def stream(thread: int) -> float:
        pointers = [array.ctypes for array in arrays[thread]]
        return sum(library.add_arrays(ctypes.c_size_t(arrays.shape[2]), *pointers) for _ in range(20))

    def compute(thread: int) -> float:
        return float(library.multiply_add(ctypes.c_size_t(20_000_000), ctypes.byref(ctypes.c_float(0.5))))

    return Ceilings(_best_rate(stream, threads), _best_rate(compute, threads))


def _best_rate(work: Callable[[int], float], threads: int) -> float:
    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_TRIES):
            start = time.perf_counter()
            rates.append(sum(pool.map(work, range(threads))) / (time.perf_counter() - start))
    return max(rates)
