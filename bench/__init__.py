"""Times attnc beside its peers. Run `python -m bench --help` from the repository's root."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The build's package is used unless another is installed or on PYTHONPATH.
sys.path.append(str(ROOT / "build" / "python"))
