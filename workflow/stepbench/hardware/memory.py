"""The signs of running out of memory."""

import re

from stepbench import backends

_OF_ANY_DEVICE = (
    "out of memory",
    "OutOfMemory",
    "Failed to allocate memory",
    "RESOURCE_EXHAUSTED",
    "ResourceExhaustedError",
)

OUT_OF_MEMORY = re.compile(
    "|".join([*_OF_ANY_DEVICE, *(sign for backend in backends.every() for sign in backend.out_of_memory)]),
    re.IGNORECASE,
)
