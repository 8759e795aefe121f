"""The time of a call: one CUDA graph of many calls, replayed from rest."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch


class Pace(NamedTuple):
    replays: int
    pause_s: float  # sustained load meets the power limit
    graph_us: float  # at least, so that starting the graph does not count
    checked_tokens: int


CAREFUL = Pace(replays=9, pause_s=0.03, graph_us=1000, checked_tokens=64)
QUICK = Pace(replays=3, pause_s=0.005, graph_us=500, checked_tokens=4)


class CaptureError(RuntimeError):
    """A failed capture leaves the process unfit to time anything else."""


def _capture(calls: Sequence[Callable[[], object]]) -> torch.cuda.CUDAGraph:
    # torch.cuda.graph would also collect garbage and empty the allocator, which takes longer than the timing.
    graph = torch.cuda.CUDAGraph()
    try:
        graph.capture_begin()
        for call in calls:
            call()
        graph.capture_end()
    except Exception as error:
        raise CaptureError(f"while capturing: {error}") from error
    return graph


def _replay_us(graph: torch.cuda.CUDAGraph) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1000


def time_us(calls: Sequence[Callable[[], object]], device: str, pace: Pace) -> float:
    """The median time of one call. The current stream must not be the default one, which cannot capture."""
    if device == "cpu":
        return wall_clock_us(calls, 1)
    calls[0]()
    torch.cuda.synchronize()
    graph = _capture(calls)
    rounds = math.ceil(pace.graph_us / max(_replay_us(graph), 1))
    if rounds > 1:
        graph = _capture(list(calls) * rounds)
    times = []
    for _ in range(pace.replays):
        time.sleep(pace.pause_s)
        times.append(_replay_us(graph))
    return statistics.median(times) / (rounds * len(calls))


def wall_clock_us(calls: Sequence[Callable[[], object]], repeats: int = CAREFUL.replays) -> float:
    """For calls that no graph can capture, and that wait for their results."""
    times = []
    for _ in range(repeats):
        time.sleep(CAREFUL.pause_s)
        start = time.perf_counter()
        for call in calls:
            call()
        times.append((time.perf_counter() - start) * 1e6 / len(calls))
    return statistics.median(times)
