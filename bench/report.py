"""Turns the benchmark's JSON into a Markdown table and an SVG chart."""

import argparse
import json
import statistics
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from .runner import PEERS, write_file

GROSS_ERROR = 0.05  # past this a peer computes something else


class Row(NamedTuple):
    name: str
    ours: dict[str, Any]
    peer: str
    peer_us: float
    peer_measured: bool

    @property
    def speed_up(self) -> float | None:
        return self.peer_us / self.ours["us"] if self.ours.get("correct") and self.peer_us else None


def collect(results: list[dict[str, Any]]) -> list[Row]:
    """The default plan beside the fastest peer, measured or recorded. A later result replaces an earlier one."""
    latest = {(each["name"], each["peer"]): each for each in results if not each["plan"]}
    rows = []
    for (name, peer), ours in latest.items():
        if peer:
            continue
        measured = [latest.get((name, key), {}) for key in PEERS]
        peers = [
            (each["us"], PEERS[each["peer"]], True)
            for each in measured
            if "us" in each and each.get("error", 0) < GROSS_ERROR
        ]
        if recorded := ours["recorded"]:
            peers.append((recorded["peer_us"], recorded["peer"], False))
        peer_us, best, peer_measured = min(peers, default=(0, "", True))
        rows.append(Row(name, ours, best, peer_us, peer_measured))
    return rows


def _cells(row: Row) -> list[str]:
    ours, recorded = row.ours, row.ours["recorded"]
    peer = f"{row.peer_us:.1f}{'' if row.peer_measured else '†'} {row.peer}" if row.peer else ""
    if "near_peer" in recorded:
        peer += f" ({recorded['near_peer']}: {recorded['near_peer_us']:.1f}†)"
    floor, target = (f"{recorded['floor_us']:.1f}†", f"{recorded['target_us']:g}") if recorded else ("", "")
    if "floor_us" in ours:
        floor = f"{ours['floor_us']:.1f} ({floor})" if floor else f"{ours['floor_us']:.1f}"
    if not ours.get("correct"):
        return [row.name, "**failed**" if "failure" in ours else "**wrong**", peer, "", floor, target, "", ""]
    ratio = "" if row.speed_up is None else f"{row.speed_up:.2f}×" + (" **slower**" if row.speed_up < 1 else "")
    target += " missed" if recorded and ours["us"] > recorded["target_us"] else ""
    return [
        row.name,
        f"{ours['us']:.1f}",
        peer,
        ratio,
        floor,
        target,
        f"{ours['prepare_us']:.1f}",
        f"{ours['error']:.1e}",
    ]


def markdown(rows: list[Row]) -> str:
    lines = [
        ["Workload", "attnc", "Best peer", "Speed-up", "Floor", "Target", "Prepare", "Error"],
        ["---", "---:", "---", "---:", "---:", "---:", "---:", "---:"],
        *map(_cells, rows),
    ]
    devices = " and ".join(sorted({row.ours["device"] for row in rows if "device" in row.ours}))
    text = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    text += f"\nTimes are microseconds for a call, on {devices}. The error is relative L2 against float64.\n"
    text += "† is recorded from another run on an H100 SXM, not measured in this one.\n"
    if ratios := [row.speed_up for row in rows if row.speed_up]:
        mean = statistics.geometric_mean(ratios)
        text += (
            f"attnc is {mean:.2f}× the best peer in geometric mean over {len(ratios)} rows:"
            f" faster on {sum(ratio > 1 for ratio in ratios)}, slower on {sum(ratio < 1 for ratio in ratios)}.\n"
        )
    return text


def chart(rows: list[Row]) -> str:
    """Each row is scaled to its peer's time, so a loss is a bar that crosses the peer's line."""
    rows = [row for row in rows if row.peer_us]
    left, unit, step, top, longest = 190, 380, 19, 48, 1.5
    width, bottom = 960, top + step * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 12}" font-family="sans-serif"'
        ' font-size="12" fill="#1f2328"><rect width="100%" height="100%" fill="#fff"/>',
        '<text x="10" y="18" font-weight="bold">Time of attnc (bar) as a share of the best peer\'s (line).'
        " The tick is the floor. Shorter is faster; † is recorded, not measured.</text>",
    ]
    for share in (0.25, 0.5, 0.75, 1, 1.25):
        x, colour = left + unit * share, "#1f2328" if share == 1 else "#d8dee4"
        parts.append(f'<text x="{x}" y="{top - 8}" text-anchor="middle">{share:.0%}</text>')
        parts.append(f'<path d="M{x} {top - 4}V{bottom}" stroke="{colour}"/>')
    for index, row in enumerate(rows):
        y, label = top + step * index, "failed"
        parts.append(f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(row.name)}</text>')
        if row.speed_up:
            length, colour = unit * min(1 / row.speed_up, longest), "#2f6fbd" if row.speed_up >= 1 else "#d1493f"
            parts.append(f'<rect x="{left}" y="{y + 3}" width="{length:.1f}" height="13" fill="{colour}"/>')
            label = f"{row.speed_up:.2f}× {row.peer}{'' if row.peer_measured else '†'}"
        if floor := row.ours.get("floor_us") or row.ours["recorded"].get("floor_us"):
            x = left + unit * floor / row.peer_us
            parts.append(f'<path d="M{x:.1f} {y + 1}v17" stroke="#e3a008" stroke-width="2.5"/>')
        parts.append(f'<text x="{left + unit * longest + 8}" y="{y + 13}">{escape(label)}</text>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="where to write the chart; the table is printed")
    options = parser.parse_args()
    try:
        rows = collect([result for path in options.results for result in json.loads(path.read_text())])
        print(markdown(rows), end="")
        if options.svg:
            write_file(options.svg, chart(rows))
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
