"""Starts a rank under another environment's Python, with this stepbench even if that has its own."""

import importlib.util
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location("stepbench", Path(__file__).parents[1] / "__init__.py")
    assert spec and spec.loader
    spec.loader.exec_module(sys.modules.setdefault("stepbench", importlib.util.module_from_spec(spec)))
    runpy.run_module("stepbench.rank", run_name="__main__")
