"""Runs the RUN lines of test/**/*.{mlir,attn,test}; folders named Inputs hold their data."""
# ruff: noqa: F821

import os
from pathlib import Path

import lit.formats

config.name = "attnc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".attn", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = f"{config.build_dir}/test/lit"

# attnc, attn-opt and the examples; FileCheck, not, count and split-file.
config.environment["PATH"] = os.pathsep.join(
    [f"{config.build_dir}/bin", config.llvm_tools_dir, config.environment["PATH"]]
)
config.substitutions += [
    ("%root", str(Path(__file__).parent.parent)),
    ("%lib", f"{config.build_dir}/lib"),
    ("%ptxas", config.ptxas),
    ("%python", config.python),
]
if Path("/dev/nvidiactl").exists():
    config.available_features.add("gpu")
