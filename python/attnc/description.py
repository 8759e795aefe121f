"""Descriptions: written from keywords, and read back as fields by the compiler's parser."""

from collections.abc import Mapping
from dataclasses import dataclass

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
    dropout: float


def parse(text: str | bytes, file: str = "<description>") -> list[Fields]:
    return [Fields(**fields) for fields in _native.describe(file, text)]


def spell(value: object) -> str:
    """A Python value or a framework's element type as the language writes it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    text = str(getattr(value, "__name__", value))
    return SPELLINGS.get(text.removeprefix("torch."), text)


def describe(
    name: str = "attention", *, block: str = "attention", inputs: Mapping[str, str] | None = None, **fields: object
) -> str:
    """A description with these fields, leaving out those that are None. `inputs` maps names to types."""
    lines = [f"input {input_name}: {type_}" for input_name, type_ in (inputs or {}).items()]
    lines += [f"{field} = {spell(value)}" for field, value in fields.items() if value is not None]
    return f"{block} {name} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
