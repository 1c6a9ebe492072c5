"""Print the first CUDA device's limits as JSON.

This runs as a script of its own, since a process that has started CUDA can no longer fork.
"""

import ctypes
import json
import sys

# Members of CUdevice_attribute in cuda.h.
ATTRIBUTES = {
    "WARP_SIZE": 10,
    "MULTIPROCESSOR_COUNT": 16,
    "MAX_THREADS_PER_MULTIPROCESSOR": 39,
    "COMPUTE_CAPABILITY_MAJOR": 75,
    "COMPUTE_CAPABILITY_MINOR": 76,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 81,
    "MAX_REGISTERS_PER_MULTIPROCESSOR": 82,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 97,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": 106,
    "RESERVED_SHARED_MEMORY_PER_BLOCK": 111,
}
_MAX_OVERSIZED_SHARED_MEMORY_PER_BLOCK = 150


def limits() -> dict[str, int]:
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        if status := getattr(driver, function)(ctypes.byref(answer), *arguments):
            raise OSError(f"{function} gave error {status}")
        return answer.value

    driver.cuInit(0)
    device = ask("cuDeviceGet", 0)
    has = {name: ask("cuDeviceGetAttribute", key, device) for name, key in ATTRIBUTES.items()}
    capability = 10 * has["COMPUTE_CAPABILITY_MAJOR"] + has["COMPUTE_CAPABILITY_MINOR"]
    per_block = has["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
    if capability == 107:  # there Triton takes most of the L1 cache too
        per_block = ask("cuDeviceGetAttribute", _MAX_OVERSIZED_SHARED_MEMORY_PER_BLOCK, device)
    reserved = has["RESERVED_SHARED_MEMORY_PER_BLOCK"]
    return {
        "capability": capability,
        "sms": has["MULTIPROCESSOR_COUNT"],
        "shared_per_block": per_block,
        "shared_per_sm": max(has["MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"], per_block + reserved),
        "shared_reserved_per_block": reserved,
        "registers_per_sm": has["MAX_REGISTERS_PER_MULTIPROCESSOR"],
        "warps_per_sm": has["MAX_THREADS_PER_MULTIPROCESSOR"] // has["WARP_SIZE"],
        "blocks_per_sm": has["MAX_BLOCKS_PER_MULTIPROCESSOR"],
    }


if __name__ == "__main__":
    print(json.dumps(limits()))
