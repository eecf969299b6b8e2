"""Reads a YAML file with every scalar as the text that was typed.

The schema then gives each its type. So `1e-4` is a number where a number is wanted, a variant may be called
`off`, and `1.10` or `010` reaches a command unchanged.
"""

from pathlib import Path
from typing import Any

import yaml

from stepbench.errors import InputError

MAX_BYTES = 2**17
MAX_DEPTH = 32
MAX_VALUES = 200_000
"""After aliases are expanded."""
_PASTED = "it has no-break spaces, as text copied from a web page does; type plain ones"


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"a config may have {MAX_BYTES // 1024} KiB at most")
    try:
        root = yaml.compose(raw, _Composer)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cure = "; indent with spaces, not tabs" if r"'\t'" in str(error.problem) else ""
        cure += f"; {_PASTED}" if "\xa0".encode() in raw else ""
        raise InputError(f"{line}not valid YAML: {error.problem}{cure}") from None
    except yaml.YAMLError:
        raise InputError("is not UTF-8 text; save it as UTF-8") from None
    return _Builder().build(root, 0) if root else None


class _Composer(yaml.SafeLoader):
    def fetch_more_tokens(self) -> None:
        # The scanner slows quadratically with nesting, and the composer recurses.
        if max(self.flow_level, len(self.indents)) > MAX_DEPTH:
            raise InputError(f"is nested more than {MAX_DEPTH} deep")
        super().fetch_more_tokens()


class _Builder:
    def __init__(self) -> None:
        self._values = 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            raise InputError(f"its aliases expand to more than {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]

        merged, own = dict[str, Any](), dict[str, Any]()
        for key, value in node.value:
            line, built = key.start_mark.line + 1, self.build(value, depth + 1)
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"line {line}: a key must be a name; put text with braces in quotes")
            if key.value.startswith("\xa0"):
                raise InputError(f"line {line}: {_PASTED}")
            if key.tag.endswith(":merge"):
                for source in built if isinstance(built, list) else [built]:
                    if not isinstance(source, dict):
                        raise InputError(f"line {line}: `<<` takes a mapping, or a list of them")
                    merged = source | merged
            elif key.value in own:
                raise InputError(f"line {line}: '{key.value}' is given twice; remove or rename one")
            else:
                own[key.value] = built
        return merged | own
