"""Seeded workloads that nobody tuned for, and a summary of the worst of their results."""

import dataclasses
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

from .workload import Workload

MODELS = {
    "llama3-8b": "heads=32 kv_heads=8 head_dim=128",
    "llama3-70b-tp8": "heads=8 kv_heads=1 head_dim=128",
    "llama3.2-1b": "heads=32 kv_heads=8 head_dim=64",
    "llama4": "heads=40 kv_heads=8 head_dim=128",
    "qwen2.5-7b": "heads=28 kv_heads=4 head_dim=128",
    "qwen3-235b": "heads=64 kv_heads=4 head_dim=128",
    "mistral-7b": "heads=32 kv_heads=8 head_dim=128 window=4096",
    "gemma2-9b": "heads=16 kv_heads=8 head_dim=256 softcap=50",
    "gemma3-local": "heads=32 kv_heads=16 head_dim=128 window=1024",
    "gemma4-global": "heads=16 kv_heads=2 head_dim=512",
    "gpt-oss": "heads=64 kv_heads=8 head_dim=64 sinks",
    "gpt-oss-local": "heads=64 kv_heads=8 head_dim=64 window=128 sinks",
    "phi2": "heads=32 kv_heads=32 head_dim=80 dtype=f16",
    "phi3": "heads=32 kv_heads=32 head_dim=96",
    "falcon-7b": "heads=71 kv_heads=1 head_dim=64",
    "bloom-7b": "heads=32 kv_heads=32 head_dim=128 dtype=f16 alibi",
    "gpt2": "heads=12 kv_heads=12 head_dim=64 dtype=f16",
    "deepseek-v3": "heads=128 kv_heads=1 head_dim=576 value_dim=512",
    "deepseek-v3-tp8": "heads=16 kv_heads=1 head_dim=576 value_dim=512",
    "deepseek-v3.2": "heads=128 kv_heads=1 head_dim=576 value_dim=512 topk=2048",
}
FORMATS = ("fp8", "int8", "int4", "fp8_e4m3", "fp8_e5m2", "fp8_affine", "q8_0", "q4_0", "f32")
LATENT_FORMATS = ("fp8_mla", "fp8", "q8_0")
PAGES = (1, 2, 5, 8, 16, 32, 48, 64, 128, 256)
# These keep a workload to a fraction of a second.
MOST_CACHE_ELEMENTS, MOST_QUERY_ELEMENTS, MOST_FLOPS = 5e8, 1e8, 6e11
MOST_SEQUENCES, MOST_KEYS = 512, 131072
DECODE_BYTES, DECODE_SHARE = 50e6, 0.75  # a larger dense decode is to reach this share of its floor


def _shuffled_for_ever(rng: random.Random, items: Sequence[Any]) -> Iterator[Any]:
    while True:
        yield from rng.sample(items, len(items))


def _descriptions(rng: random.Random) -> list[Workload]:
    """Each model twice: with a 16-bit cache, contiguous for half so that peers can run it, and in another format."""
    pages, formats, latent_formats = (_shuffled_for_ever(rng, each) for each in (PAGES, FORMATS, LATENT_FORMATS))
    contiguous = _shuffled_for_ever(rng, [True, False])
    drawn = []
    for name, words in MODELS.items():
        model = Workload.parse(name, words + " causal" * ("topk" not in words))
        drawn.append(dataclasses.replace(model, page=0 if next(contiguous) else next(pages)))
        kv = next(latent_formats if model.value_dim else formats)
        while kv in ("q8_0", "q4_0") and model.head_dim % 32:
            kv = next(formats)
        change: dict[str, Any] = {"dtype": kv} if kv == "f32" else {"kv": kv}
        drawn.append(dataclasses.replace(model, page=next(pages), **change))
    return drawn


def _batch(rng: random.Random, kind: str) -> str:
    def between(least: int, most: int) -> int:
        return round(math.exp(rng.uniform(math.log(least), math.log(most))))

    def steps(queries: int) -> str:
        keys = max(between(1 if rng.random() < 0.15 else 256, MOST_KEYS), queries)
        shortest = between(max(keys // 64, queries), keys)
        return f"{between(1, MOST_SEQUENCES)}x{queries}x" + (f"{shortest}..{keys}" if rng.random() < 0.6 else f"{keys}")

    def prompts() -> str:
        queries = between(8, 16384)
        keys = queries if rng.random() < 0.6 else between(queries, MOST_KEYS)
        return f"{between(1, 32) if rng.random() < 0.5 else 1}x{queries}x{keys}"

    if kind == "prompt":
        return "+".join(prompts() for _ in range(rng.choice([1, 1, 2, 4])))
    if kind == "mix":
        return f"{prompts()}+{steps(1)}"
    return steps(1 if kind == "decode" else rng.randint(2, 8))


def _is_quick(workload: Workload) -> bool:
    tokens, keys = map(sum, zip(*workload.lengths, strict=True))
    return (
        len(workload.lengths) <= MOST_SEQUENCES
        and 2 * keys * workload.kv_heads * workload.head_dim <= MOST_CACHE_ELEMENTS
        and tokens * workload.heads * workload.head_dim <= MOST_QUERY_ELEMENTS
        and workload.flops({}) <= MOST_FLOPS / (6 if workload.dtype == "f32" else 1)
    )


def draw(count: int, seed: int) -> list[Workload]:
    """A smaller count gives the start of the same list."""
    rng = random.Random(seed)
    workloads = []
    for index, model in enumerate(itertools.islice(_shuffled_for_ever(rng, _descriptions(rng)), count)):
        kind = rng.choices(["decode", "draft", "prompt", "mix"], [9, 3, 5, 3])[0]
        name = f"{index}-{model.name}-{kind}"
        candidates = (dataclasses.replace(model, name=name, batch=_batch(rng, kind)) for _ in itertools.count())
        workloads.append(next(filter(_is_quick, candidates)))
    return workloads


def _is_large_dense_decode(row: dict[str, Any]) -> bool:
    workload = Workload.parse(row["name"], row["shape"])
    dense = not (workload.topk or workload.shared_prefix) and all(queries == 1 for queries, _ in workload.lengths)
    return dense and workload.dtype != "f32" and workload.kv not in ("int4", "q4_0") and row["bytes"] > DECODE_BYTES


def summary(rows: list[dict[str, Any]], worst: int) -> str:
    ours = [row for row in rows if not row["peer"]]
    timed = [row for row in ours if row.get("correct") and "floor_us" in row]
    timed.sort(key=lambda row: row["floor_us"] / row["us"])

    def line(row: dict[str, Any], time_us: float, of: str) -> str:
        shape = f"--shape '{row['name']}: {row['shape']}'" + (f" --plan '{row['plan']}'" if row["plan"] else "")
        return f"  {time_us / row['us']:4.0%} {row['us']:7.1f} us, {of} {time_us:7.1f}  {shape}"

    def by_floor(title: str, chosen: list[dict[str, Any]]) -> list[str]:
        shares = [row["floor_us"] / row["us"] for row in chosen] or [0]
        below = f"{sum(share < DECODE_SHARE for share in shares[: len(chosen)])} below {DECODE_SHARE:.0%}"
        head = f"{len(chosen)} {title}, by share of the floor: median {shares[len(shares) // 2]:.0%}, {below}"
        return [head, *(line(row, row["floor_us"], "floor") for row in chosen[:worst])]

    peers = [row for row in rows if row["peer"] and row.get("correct", "us" in row)]
    pairs = [(row, peer) for row in timed for peer in peers if peer["name"] == row["name"]]
    losses = sorted((each for each in pairs if each[1]["us"] < each[0]["us"]), key=lambda x: x[1]["us"] / x[0]["us"])
    decodes = [row for row in timed if _is_large_dense_decode(row)]
    lines = [
        f"{sum(bool(row.get('correct')) for row in ours)} of {len(ours)} results are correct",
        *by_floor("dense decodes over 50 MB in 8 or 16 bits", decodes),
        *by_floor("others", [row for row in timed if row not in decodes]),
        f"{len(pairs)} comparisons with a peer: slower in {len(losses)}",
        *(line(row, peer["us"], peer["peer"]) for row, peer in losses),
    ]
    return "\n".join(lines)
