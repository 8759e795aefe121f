"""The exceptions that stand for the C libraries' statuses."""

import enum
from typing import NoReturn


class Error(RuntimeError):
    """Any failure that attnc reports."""


class InvalidArgument(Error, ValueError):
    """A call was refused before anything was launched."""


class CompileError(Error):
    """A description is wrong, or the target cannot run it."""


class DeviceError(Error):
    """The driver is missing, too old or failed, or the bundle is for another GPU."""


class Fault(enum.IntFlag):
    """The bad values that the device has met."""

    NONE = 0
    PAGE = 1
    LENGTH = 2
    OFFSET = 4
    INDEX = 8
    STALE_WORK_LIST = 16
    HOST_BOUND = 32
    SLOT = 64


class DeviceFault(Error):
    """The device met a bad page id, index, length or offset. The rows that saw it are NaN."""


def refuse_gradient(*_: object) -> NoReturn:
    raise NotImplementedError("attnc is for inference and has no backward pass; use another attention to train")


_BY_STATUS: dict[int, type[Error]] = {
    1: InvalidArgument,
    5: DeviceError,
    6: DeviceError,
    7: DeviceError,
    8: InvalidArgument,
    10: DeviceError,
    11: DeviceFault,
    12: CompileError,
}


def exception_for(status: int) -> type[Error]:
    """The exception for an `attnc_status`."""
    return _BY_STATUS.get(status, Error)
