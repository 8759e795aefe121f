"""The `attnc` command that the wheel carries, run with the ptxas that was installed beside it."""

import contextlib
import os
import sys
from pathlib import Path

from .compiler import find_ptxas
from .errors import CompileError


def main() -> None:
    with contextlib.suppress(CompileError):  # the command says so itself, if it needs one
        os.environ["ATTNC_PTXAS"] = find_ptxas()
    program = Path(__file__).with_name("attnc")
    if not program.exists():
        sys.exit("attnc: only the wheel carries the command; a build has it in bin/")
    os.execv(program, ["attnc", *sys.argv[1:]])


if __name__ == "__main__":
    main()
