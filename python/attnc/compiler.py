"""Compiling, through a disk cache that any number of processes may share."""

import contextlib
import functools
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import _native
from .errors import CompileError, Error, InvalidArgument

DEFAULT_ARCH = "sm_90a"
_EMITS = ("bundle", "attn", "plan", "hw", "llvm", "ptx", "emulator_bundle")  # in attnc_emit's order


@functools.cache
def cuda_device(ordinal: int) -> "_native.Device":
    return _native.open_cuda(ordinal)


def local_arch() -> str:
    """The first GPU's architecture, or sm_90a on a machine without one."""
    try:
        return _native.device_arch(cuda_device(0))
    except Error:
        return DEFAULT_ARCH


def cache_directory() -> Path:
    if chosen := os.environ.get("ATTNC_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "attnc")


def find_ptxas() -> str:
    if chosen := os.environ.get("ATTNC_PTXAS"):
        candidates = [chosen]
    else:
        packaged = [os.path.join(root, "nvidia/cu13/bin/ptxas") for root in sys.path if root]
        candidates = [*packaged, "ptxas", "/usr/local/cuda/bin/ptxas"]
    for candidate in candidates:
        if found := shutil.which(candidate):
            return found
    raise CompileError(
        f"ATTNC_PTXAS names {chosen}, which is not a program"
        if chosen
        else "ptxas was not found: install nvidia-cuda-nvcc or the CUDA toolkit, or set ATTNC_PTXAS"
    )


def _identity(path: str) -> tuple[object, ...]:
    """Changes whenever the file does: nothing can set a change time back."""
    status = os.stat(path)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


# Taken now, since the file may be replaced while this process still runs the old code.
_COMPILER = _identity(_native.compiler_path())


def _store(path: Path, bundle: bytes) -> None:
    # A cache that cannot be written costs time only.
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            partial = Path(directory, path.name)
            partial.write_bytes(bundle)
            partial.replace(path)


def compile(
    text: str | bytes,
    *,
    arch: str | Sequence[str] | None = None,
    plan: str | None = None,
    emit: str = "bundle",
    file: str = "<description>",
) -> bytes:
    """A bundle of every block in `text`, or with `emit` an earlier stage's text. Releases the GIL."""
    if emit not in _EMITS:
        raise InvalidArgument(f"emit is {emit!r}, but must be one of {', '.join(_EMITS)}")
    archs = (arch,) if isinstance(arch, str) else tuple(arch or [local_arch()])
    ptxas = find_ptxas() if emit == "bundle" else None
    request = (file, text, archs, _EMITS.index(emit), plan or None, ptxas)
    if not emit.endswith("bundle"):
        return _native.compile(*request)

    key = repr((request, _COMPILER, ptxas and _identity(ptxas)))
    path = cache_directory() / f"{hashlib.sha256(key.encode()).hexdigest()}.attnb"
    with contextlib.suppress(OSError, Error):
        bundle = path.read_bytes()
        _native.bundle_descriptions(bundle)  # checks the checksum
        return bundle
    bundle = _native.compile(*request)
    _store(path, bundle)
    return bundle
