"""timm's LAMB, loaded without the rest of timm, which needs torchvision. `make` installs it off the path."""

import importlib
import sys
import types
from pathlib import Path

_package = types.ModuleType("timm_optimizers")
_package.__path__ = [str(Path(folder, "timm/optim")) for folder in (Path(sys.prefix, "oracles"), *sys.path)]
sys.modules[_package.__name__] = _package

Lamb = importlib.import_module(f"{_package.__name__}.lamb").Lamb
