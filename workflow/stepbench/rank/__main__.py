"""`python -m stepbench.rank REQUEST` is one rank. Without a request it is a fork server for ranks."""

import atexit
import os
import sys
from pathlib import Path

from stepbench.rank.main import close_open_files, main
from stepbench.rank.server import serve

if __name__ == "__main__" and sys.argv[1:]:
    main(Path(sys.argv[1]))
elif __name__ == "__main__":
    main(serve())
    # Taking torch's modules apart would copy all of the server's pages, which takes longer than a short run.
    atexit._run_exitfuncs()
    close_open_files()
    sys.stdout.flush()
    os._exit(0)
