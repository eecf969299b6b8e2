"""Takes a core in bursts of 1 to 6 s, with pauses as long. Usage: SEED SECONDS"""

import random
import sys
import time

if __name__ == "__main__":
    chance, end = random.Random(sys.argv[1]), time.monotonic() + float(sys.argv[2])
    while time.monotonic() < end:
        until = time.monotonic() + chance.uniform(1, 6)
        while time.monotonic() < until:
            pass
        time.sleep(chance.uniform(1, 6))
