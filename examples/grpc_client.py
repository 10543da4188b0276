"""Sends ug's SSA to the daemon, and runs the artifact that comes back.

It uses nothing of ug-tune but stubs generated from the .proto files; docs/api.md shows how.
Usage: grpc_client.py SOCKET
"""

import ctypes
import sys
import tempfile
from pathlib import Path

import grpc
from ugtune.v1 import artifact_pb2, tuner_pb2, tuner_pb2_grpc

ROWS, COLUMNS = 4096, 64
WORKSPACE_ALIGNMENT = 256


def tune(socket: str) -> tuner_pb2.Result:
    request = tuner_pb2.TuneRequest(device="cpu")
    request.budget.seconds = 5
    ssa = request.kernel.ssa_json
    ssa.name = "center_rows"
    ssa.text = Path(__file__).with_name("center_rows.json").read_text()
    ssa.grid, ssa.block = ROWS, COLUMNS
    with grpc.insecure_channel(f"unix:{socket}") as channel:
        *_progress, last = tuner_pb2_grpc.TunerServiceStub(channel).Tune(request)
    return last.result


def run(artifact: artifact_pb2.Artifact, parameters: list[int]) -> None:
    """`parameters` has the address of each buffer, or of each scalar's value."""
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        Path(file.name).write_bytes(artifact.binary)
        library = ctypes.CDLL(file.name)
    room = ctypes.create_string_buffer(artifact.workspace_bytes + WORKSPACE_ALIGNMENT)
    workspace = ctypes.addressof(room) + -ctypes.addressof(room) % WORKSPACE_ALIGNMENT
    for launch in artifact.launches:
        addresses = [
            workspace + argument.workspace.offset
            if argument.HasField("workspace")
            else parameters[getattr(argument, argument.WhichOneof("kind"))]
            for argument in launch.arguments
        ]
        library[launch.entry]((ctypes.c_void_p * len(addresses))(*addresses))


def main() -> None:
    result = tune(sys.argv[1])
    buffer = ctypes.c_float * (ROWS * COLUMNS)
    x, y = buffer(*range(ROWS * COLUMNS)), buffer()
    run(result.artifact, [ctypes.addressof(x), ctypes.addressof(y)])
    print(f"{result.timing.median_us:.1f} us; the first row, centred, starts with {y[:3]}")


if __name__ == "__main__":
    main()
