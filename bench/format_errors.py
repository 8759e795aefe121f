"""Prints what each cache format loses against an unquantised cache. Needs no GPU."""

from typing import Any

import torch

import attnc
from attnc import testing

KEYS, QUERIES = 1024, 64
FORMATS = ["f16", "bf16", "q8_0", "int8", "fp8_mla", "fp8_affine", "fp8_e4m3", "fp8_e5m2"]
FORMATS += ["int4(8)", "int4(4)", "q4_0", "int4(2)", "int4(1)"]


def errors(name: str) -> tuple[float, float]:
    """Relative L2 errors of the rows that `append` stored, and of float64 attention over them."""
    torch.manual_seed(0)
    latent = {"head_dim": 576, "value": "k[0:512]", "dtype": "bf16"}
    shape: dict[str, Any] = latent if name == "fp8_mla" else {"head_dim": 128, "dtype": "f32"}
    exact = attnc.Attention(attnc.describe("exact", heads=1, **shape))
    operation = attnc.Attention(attnc.describe("stored", heads=1, kv_format=name, append=True, **shape))
    arguments = testing.random_arguments(operation.fields, [(KEYS, KEYS)])
    q = arguments.pop("q")[:QUERIES]
    operation(**arguments)
    rows = {side: arguments[f"{side}_new"] for side in "kv" if side in arguments}
    keys = testing.Format.of(operation.fields, "k").decode(arguments["k"], arguments.get("k_scale"))
    out = testing.attend(operation.fields, arguments | {"q": q})[0]
    expected = testing.attend(exact.fields, rows | {"q": q})[0]
    return testing.compare(keys, rows["k"].double()).call, testing.compare(out, expected).call


def main() -> None:
    print("| Format | Error of the rows | Error of `out` |\n|---|---|---|")
    for name in FORMATS:
        print(f"| `{name}` |", *(f"{100 * error:#.2g}% |".replace(".%", "%") for error in errors(name)), flush=True)


if __name__ == "__main__":
    main()
