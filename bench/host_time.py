"""The host time of a Python call, on a decode step so small that the GPU keeps up."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

import attnc

from .data import Data
from .workload import Workload

CALLS = 100  # few enough that the driver's queue never fills


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.host_time", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu includes the emulator's time")
    device = parser.parse_args().device
    workload = Workload("host", batch="2x1x64", page=16, causal=True)
    arguments = Data(workload, device, cold=False).copies[0]
    out = arguments.pop("out")
    operation = attnc.Attention(workload.description())
    prepared = operation.prepare(**arguments)
    q, k, v = (arguments[name] for name in "qkv")
    forms: dict[str, Callable[[], object]] = {
        "prepared.launch(q, k, v, out=out)": lambda: prepared.launch(q, k, v, out=out),
        "prepared.launch(q, k, v)": lambda: prepared.launch(q, k, v),
        "prepared.update()": prepared.update,
        "operation(q, k, v, ...)": lambda: operation(**arguments),
    }
    calls, rounds = (CALLS, 21) if device == "cuda" else (1, 1)
    for name, call in forms.items():
        times = []
        for _ in range(rounds):
            start = time.perf_counter()
            for _ in range(calls):
                call()
            times.append((time.perf_counter() - start) * 1e6 / calls)
            if device == "cuda":
                torch.cuda.synchronize()
        print(f"{name:36}{statistics.median(times):6.1f} us")


if __name__ == "__main__":
    main()
