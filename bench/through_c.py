"""Measures an entry with `attnc bench`, which makes its own tensors and calls the runtime from C."""

import itertools
import re
import shutil
import subprocess
import tempfile
from typing import Any

from . import ROOT
from .runner import SLOW_TIMEOUT_S, Entry

_FIGURES = {"us": "launch", "floor_us": "floor", "prepare_us": "prepare", "host_us": "host", "error": "error"}


def measure(entry: Entry) -> dict[str, Any]:
    workload = entry.workload
    if entry.peer or workload.shared_prefix:
        return {"skipped": True}
    groups = (f"{len(list(run))}x{queries}x{keys}" for (queries, keys), run in itertools.groupby(workload.lengths))
    options = [f"--{name}={value}" for name in ("topk", "splits") if (value := getattr(workload, name))]
    with tempfile.NamedTemporaryFile(suffix=".attnb") as bundle:
        bundle.write(entry.operation().bundle())
        bundle.flush()
        program = shutil.which("attnc") or str(ROOT / "build/bin/attnc")
        command = [program, "bench", bundle.name, "--batch", ",".join(groups), *options]
        try:
            run = subprocess.run(command, capture_output=True, text=True, timeout=SLOW_TIMEOUT_S, check=False)
        except subprocess.TimeoutExpired as error:
            return {"failure": str(error)}
    if run.returncode:
        return {"failure": run.stderr}
    printed = dict(re.findall(r"^  (\w+) +(\S+)", run.stdout, re.MULTILINE))
    megabytes = float(re.findall(r"(\S+) MB", run.stdout)[0])
    result: dict[str, Any] = {"correct": True, "bytes": megabytes * 1e6, "note": "through C, floor estimated"}
    return result | {key: float(printed[label]) for key, label in _FIGURES.items()}
