"""Descriptions: written from keywords, and read back as fields by the compiler's parser."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import _native

# The language's spelling of each element type, by its name in PyTorch, NumPy and JAX.
SPELLINGS = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "int8": "int8",
    "float8_e4m3fn": "fp8_e4m3",
    "float8_e5m2": "fp8_e5m2",
}
DTYPE_NAMES = {spelling: name for name, spelling in SPELLINGS.items()}
DTYPE_CODES = {  # attnc_dtype
    "int8": 0x0008,
    "int32": 0x0020,
    "int64": 0x0040,
    "uint8": 0x0108,
    "float16": 0x0210,
    "float32": 0x0220,
    "bfloat16": 0x0410,
    "bool": 0x0608,
    "float8_e4m3fn": 0x0A08,
    "float8_e5m2": 0x0C08,
}


@dataclass(frozen=True)
class Fields:
    """One checked block of a description, with its defaults filled in."""

    name: str
    text: str
    merges: bool
    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int
    dtype: str
    out_dtype: str
    scale: float
    page_size: int
    k_format: str
    v_format: str
    k_groups: int
    v_groups: int
    kv_scaling: str
    scale_dtype: str
    value_offset: int
    value_in_key: bool
    sinks: bool
    append: bool
    rope: str
    rope_dim: int
    rope_base: float
    dropout: float
    layers: tuple[int, ...]

    @property
    def written(self) -> tuple[str, ...]:
        """The tensors of the cache that a call may write."""
        scales = ("k_scale", "v_scale") if self.kv_scaling == "token" else ()
        return ("k", "v", *scales) if self.append else ()

    def result_shapes(self, arguments: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
        """Of `out` and `lse`. A call that only appends has neither."""
        source = arguments.get("part_out" if self.merges else "q")
        if source is None:
            return {}
        rows = tuple(source.shape[1 if self.merges else 0 : -1])
        return {"out": (*rows, self.value_dim), "lse": rows}


def parse(text: str | bytes, file: str = "<description>") -> list[Fields]:
    return [Fields(**fields) for fields in _native.describe(file, text)]


def spell(value: object) -> str:
    """A Python value or a framework's element type as the language writes it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    text = str(getattr(value, "__name__", value)).removeprefix("torch.")
    return SPELLINGS.get(text, text)


def describe(
    name: str = "attention", *, block: str = "attention", inputs: Mapping[str, str] | None = None, **fields: object
) -> str:
    """A description with these fields, leaving out those that are None. `inputs` maps names to types."""
    lines = [f"input {input_name}: {type_}" for input_name, type_ in (inputs or {}).items()]
    lines += [f"{field} = {spell(value)}" for field, value in fields.items() if value is not None]
    return f"{block} {name} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
