"""CUPTI's serial kernel records, which ug-tune's own times come from too.

PyTorch's profiler takes the concurrent kind, which instruments the kernels.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

KIND_KERNEL = 3
FLUSH_FORCED = 1
BUFFER_BYTES = 1 << 20
Request = ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
Complete = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)


class ActivityKernel(ctypes.Structure):
    """The start of CUpti_ActivityKernel9. Later versions only add to its end."""

    _fields_ = (
        ("kind", c_uint32),
        ("resources", c_uint32 * 3),
        ("start", c_uint64),
        ("end", c_uint64),
        ("launch", c_uint64 * 9),
        ("name", c_char_p),
    )


@dataclass(frozen=True)
class KernelRecord:
    name: str
    nanoseconds: int


class CuptiError(Exception):
    pass


class Cupti:
    """A process may make one, and must keep it, as CUPTI holds its callbacks."""

    def __init__(self, cuda_major: str) -> None:
        try:
            # By this name, it is the copy that PyTorch has loaded, if it has.
            self._library = ctypes.CDLL(f"libcupti.so.{cuda_major}")
        except OSError as error:
            raise CuptiError(str(error)) from error
        self._buffers: dict[int, Any] = {}
        self._records: list[KernelRecord] = []
        self._callbacks = Request(self._give_buffer), Complete(self._take_buffer)
        self._call("cuptiActivityRegisterCallbacks", *self._callbacks)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        self._call("cuptiActivityEnable", KIND_KERNEL)
        try:
            yield
        finally:
            self._library.cuptiActivityDisable(KIND_KERNEL)
            self._library.cuptiActivityFlushAll(FLUSH_FORCED)

    def collect(self) -> list[KernelRecord] | None:
        """Those that have finished since the last call, or None if some are known to be lost."""
        dropped = c_size_t()
        self._call("cuptiActivityFlushAll", 0)
        self._call("cuptiActivityGetNumDroppedRecords", None, 0, byref(dropped))
        records, self._records = self._records, []
        whole = dropped.value == 0 and all(record.nanoseconds > 0 for record in records)
        return records if whole else None

    def _call(self, name: str, *arguments: Any) -> None:
        if (result := getattr(self._library, name)(*arguments)) != 0:
            raise CuptiError(f"{name} gave error {result}")

    def _give_buffer(self, address: Any, size: Any, most_records: Any) -> None:
        buffer = (c_uint64 * (BUFFER_BYTES // 8))()
        self._buffers[ctypes.addressof(buffer)] = buffer
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), BUFFER_BYTES, 0

    def _take_buffer(
        self, _context: int, _stream: int, address: int, _size: int, used: int
    ) -> None:
        cursor = POINTER(ActivityKernel)()
        arguments = c_void_p(address), c_size_t(used), byref(cursor)
        while self._library.cuptiActivityGetNextRecord(*arguments) == 0:
            if (record := cursor.contents).kind == KIND_KERNEL:
                name = (record.name or b"").decode(errors="replace")
                self._records.append(KernelRecord(name, record.start and record.end - record.start))
        self._buffers.pop(address, None)
