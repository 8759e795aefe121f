"""attnc compiles a short description of a model's attention into GPU kernels, and runs them."""

from .compiler import compile, local_arch
from .description import Fields, describe
from .errors import CompileError, DeviceError, DeviceFault, Error, Fault, InvalidArgument
from .model import Model
from .operation import Attention

__all__ = [
    "Attention",
    "CompileError",
    "DeviceError",
    "DeviceFault",
    "Error",
    "Fault",
    "Fields",
    "InvalidArgument",
    "Model",
    "compile",
    "describe",
    "local_arch",
]
