"""An operation: one block of a description, compiled for each device when it is first used there."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native, compiler
from .description import Fields, describe, parse
from .errors import InvalidArgument

if TYPE_CHECKING:
    from torch import Tensor

    from ._torch import Prepared, Runner

_BUNDLES: dict[str, bytes] = {}  # by digest


def is_compiling() -> bool:
    """Whether torch.compile or torch.export is tracing the caller."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


class Attention:
    """Attention, or a merge of partial results, from a description's text or from its fields as keywords.

    `kernel` names the block when there are several. `arch` replaces the device's own architecture, and
    `plan` holds choices that replace the planner's, as "decode.stages=4". `tuned` is a file of them from `attnc tune`.
    """

    fields: Fields
    key: str  # stands for the operation in a compiled graph

    def __init__(
        self,
        description: str | None = None,
        *,
        kernel: str | None = None,
        arch: str | None = None,
        plan: str | None = None,
        tuned: str | os.PathLike[str] | None = None,
        inputs: Mapping[str, str] | None = None,
        **fields: Any,
    ) -> None:
        if description is None:
            description = describe(inputs=inputs, **fields)
        elif fields or inputs:
            raise InvalidArgument("pass a description or its fields as keywords, not both")
        self.fields = _choose(parse(description), kernel)
        if tuned is not None:
            plan = f"{Path(tuned).read_text('utf-8')}\n{plan or ''}"
        self.arch = arch
        self.plan = plan
        self._bundle: bytes | None = None
        self.key = json.dumps([self.fields.text, arch, plan, None])

    @classmethod
    def from_bundle(cls, bundle: bytes, kernel: str | None = None) -> Attention:
        """One kernel of a compiled bundle. Running it on a GPU compiles nothing."""
        operation = cls("\n".join(_native.bundle_descriptions(bundle)), kernel=kernel)
        digest = hashlib.sha256(bundle).hexdigest()
        operation._bundle = _BUNDLES.setdefault(digest, bundle)
        operation.key = json.dumps([operation.fields.text, None, None, digest])
        return operation

    @classmethod
    @functools.cache
    def from_key(cls, key: str) -> Attention:
        """One shared operation for each key."""
        text, arch, plan, digest = json.loads(key)
        if digest is None:
            return cls(text, arch=arch, plan=plan)
        if digest not in _BUNDLES:
            raise InvalidArgument("the graph runs a bundle that this process has not opened")
        return cls.from_bundle(_BUNDLES[digest], parse(text)[0].name)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], kernel: str | None = None, **options: Any) -> Attention:
        """From a description, or from a bundle if the name ends in .attnb."""
        path = Path(path)
        if path.suffix == ".attnb":
            return cls.from_bundle(path.read_bytes(), kernel, **options)
        return cls(_choose(parse(path.read_bytes(), str(path)), kernel).text, **options)

    def bundle(self, arch: str | None = None) -> bytes:
        """Compiles for a GPU now, or reads the disk cache. The default is the local GPU."""
        return self._bundle or compiler.compile(self.fields.text, arch=self.arch or arch, plan=self.plan)

    def load(self, ordinal: int | None) -> _native.Kernel:
        """The kernel on a CUDA device, or with None on the emulator."""
        if ordinal is not None:
            arch = _native.device_arch(compiler.cuda_device(ordinal))
            return _load_on_gpu(self.bundle(arch), self.fields.name, ordinal)
        bundle = self._bundle or compiler.compile(
            self.fields.text, arch=self.arch or compiler.DEFAULT_ARCH, plan=self.plan, emit="emulator_bundle"
        )
        return _native.load_kernel(bundle, self.fields.name, _native.open_emulator(self.arch))

    @functools.cached_property
    def _runner(self) -> Runner:
        from ._torch import Runner  # PyTorch takes seconds to import, and JAX's users may not have it

        return Runner(self)

    def __call__(
        self,
        q: Tensor | None = None,
        k: Tensor | None = None,
        v: Tensor | None = None,
        *,
        return_lse: bool = False,
        check: bool = False,
        **arguments: Any,
    ) -> Any:
        """Prepares and launches on the current stream. Gives `out`, or (`out`, `lse`) with `return_lse`.

        `check` waits for the stream, and raises DeviceFault if the device met a bad value.
        """
        arguments["q"], arguments["k"], arguments["v"] = q, k, v
        if is_compiling():
            from .ops import trace

            return trace(self.key, arguments, return_lse, check=check)
        return self._runner.run(arguments, return_lse, check)

    def prepare(
        self, q: Tensor | None = None, k: Tensor | None = None, v: Tensor | None = None, **arguments: Any
    ) -> Prepared:
        """Plans a batch once for all layers. Takes one layer's arguments, and writes none of them."""
        return self._runner.prepare({"q": q, "k": k, "v": v, **arguments})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_runner"}

    def __repr__(self) -> str:
        return f"Attention({self.fields.text!r})"


@functools.cache
def _load_on_gpu(bundle: bytes, name: str, ordinal: int) -> _native.Kernel:
    """Never unloaded, since a captured graph may outlive the operation."""
    return _native.load_kernel(bundle, name, compiler.cuda_device(ordinal))


def _choose(blocks: list[Fields], kernel: str | None) -> Fields:
    matches = [block for block in blocks if kernel in (None, block.name)]
    if len(matches) != 1:
        raise InvalidArgument(f"kernel must be one of {', '.join(block.name for block in blocks)}, not {kernel}")
    return matches[0]
