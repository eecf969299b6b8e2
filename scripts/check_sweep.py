"""Usage: PLAN LOG"""

import sys

from stepbench.analysis.problems import problems
from stepbench.analysis.progress import Progress
from stepbench.launch.job import frozen_plan
from stepbench.store import Store

if __name__ == "__main__":
    with frozen_plan(*sys.argv[1:]) as plan:
        if found := problems(Progress.read(plan, Store())):
            sys.exit("\n  ".join([f"stepbench: {Store().report} is written, but:", *found]))
