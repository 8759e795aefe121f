"""All of a model's attention: its operations, and the layers that each serves."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from . import _native
from .description import parse, spell
from .errors import InvalidArgument
from .operation import Attention


class Model:
    def __init__(self, operations: Iterable[Attention]) -> None:
        self.kernels = {operation.fields.name: operation for operation in operations}

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str],
        *,
        tp: int = 1,
        page_size: int = 16,
        kv_format: object = None,
        dtype: object = None,
        tuned: str | os.PathLike[str] | None = None,
    ) -> Model:
        """From a Hugging Face config.json, for one of `tp` ranks. A `page_size` of 0 is a contiguous cache."""
        if tp < 1 or page_size < 0:
            raise InvalidArgument(f"tp is {tp} and page_size {page_size}, but need to be at least 1 and 0")
        types = (None if each is None else spell(each) for each in (kv_format, dtype))
        text = _native.import_config(os.fspath(path), Path(path).read_bytes(), tp, page_size or -1, *types)
        return cls(Attention(block.text, tuned=tuned) for block in parse(text))

    @classmethod
    def from_bundle(cls, bundle: bytes) -> Model:
        blocks = parse("\n".join(_native.bundle_descriptions(bundle)))
        return cls(Attention.from_bundle(bundle, block.name) for block in blocks)

    def layer(self, index: int, form: str = "") -> Attention:
        """A latent layer has two kernels, whose names end in the forms "absorbed" and "expanded"."""
        names = [name for name, each in self.kernels.items() if index in each.fields.layers and name.endswith(form)]
        if len(names) != 1:
            found = f"{' and '.join(names)}; choose with `form`" if names else f"no kernel {form}".rstrip()
            raise InvalidArgument(f"layer {index} has {found}")
        return self.kernels[names[0]]
