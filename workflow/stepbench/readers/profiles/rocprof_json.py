"""rocprofv3's JSON: for each process, the dispatches, and the names of their kernels."""

import re
from pathlib import Path

from msgspec import Struct, field

from stepbench.readers.profiles import json_files
from stepbench.readers.profiles.builder import ProfileBuilder
from stepbench.readers.profiles.rocprof import BARRIER

SIGNATURE = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"rocprofiler-sdk-tool"')
_COPIES = {1: "HOST_TO_HOST", 2: "HOST_TO_DEVICE", 3: "DEVICE_TO_HOST", 4: "DEVICE_TO_DEVICE"}


class _Id(Struct, gc=False):
    handle: int = 0


class _Agent(Struct):
    id: _Id
    product_name: str = ""


class _Symbol(Struct):
    kernel_id: int
    formatted_kernel_name: str = ""
    kernel_name: str = ""


class _Launched(Struct, gc=False):
    agent_id: _Id
    kernel_id: int


class _Dispatch(Struct, gc=False):
    start_timestamp: int
    end_timestamp: int
    dispatch_info: _Launched


class _Copy(Struct, gc=False):
    start_timestamp: int
    end_timestamp: int
    dst_agent_id: _Id
    src_agent_id: _Id
    operation: int = 0


class _Records(Struct):
    kernel_dispatch: list[_Dispatch] = []
    memory_copy: list[_Copy] = []


class _Process(Struct):
    buffer_records: _Records
    agents: list[_Agent] = []
    kernel_symbols: list[_Symbol] = []


class _File(Struct):
    processes: list[_Process] = field(name="rocprofiler-sdk-tool")


def read(path: Path, builder: ProfileBuilder) -> str:
    products = set()
    for process in json_files.decode(path, _File).processes:
        names = {
            each.kernel_id: each.formatted_kernel_name or each.kernel_name for each in process.kernel_symbols
        }
        gpus = set()
        for dispatch in process.buffer_records.kernel_dispatch:
            gpus.add(device := dispatch.dispatch_info.agent_id.handle)
            if (name := names.get(dispatch.dispatch_info.kernel_id) or "unnamed") != BARRIER:
                builder.launch(name, dispatch.start_timestamp, dispatch.end_timestamp, device)
        for copy in process.buffer_records.memory_copy:
            source, target = copy.src_agent_id.handle, copy.dst_agent_id.handle
            name = f"MEMORY_COPY_{_COPIES.get(copy.operation, 'UNKNOWN')}"
            device = source if source in gpus and target not in gpus else target
            builder.launch(name, copy.start_timestamp, copy.end_timestamp, device, is_copy=True)
        products |= {agent.product_name for agent in process.agents if agent.id.handle in gpus}
    builder.device_name = products.pop() if len(products) == 1 else ""
    return "rocprofv3 json"
