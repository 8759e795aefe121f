"""Times attnc on the rows of workloads.csv, or on other shapes, and checks each result against float64."""

import argparse
import functools
import sys

from . import random_workloads, runner
from .workload import Workload, table


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    runner.add_options(parser)
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="'[NAME:] WORDS'",
        help="a workload of your own, as 'batch=8x1x2048+1x64x512 heads=32 kv_heads=8 head_dim=128 page=16 causal'",
    )
    parser.add_argument("--random", type=int, metavar="N", help="N quick workloads of the supported models instead")
    parser.add_argument("--seed", type=int, default=0, help="for --random")
    parser.add_argument("--worst", type=int, default=15, metavar="N", help="how many of each kind --random prints")
    options = parser.parse_args()
    try:
        if options.random:
            options.quick = True
            workloads = runner.select(random_workloads.draw(options.random, options.seed), options.rows)
            return runner.run(workloads, options, functools.partial(random_workloads.summary, worst=options.worst))
        workloads = runner.select(table(), options.rows) if options.rows or not options.shape else []
        for shape in options.shape:
            name, _, words = shape.rpartition(":")
            workloads.append(Workload.parse(name or words, words))
        return runner.run(workloads, options)
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
