"""The signs of running out of memory."""

import re

OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOfMemory|\bMemoryError\b|can't allocate memory|Cannot allocate memory|std::bad_alloc"
    r"|_STATUS_ALLOC_FAILED|Failed to allocate memory|RESOURCE_EXHAUSTED|ResourceExhaustedError",
    re.IGNORECASE,
)
