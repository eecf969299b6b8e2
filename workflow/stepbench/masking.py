"""What must never be written down."""

import re
from collections.abc import Mapping

MASK = "***"

_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|KEY|APIKEY|PASS|PWD|PAT|AUTH|COOKIE)($|_)|SECRET|PASSW|CREDENTIAL", re.IGNORECASE
)
_SECRET_VALUE = re.compile(r"://[^/\s]*@|\b(hf_|ghp_|github_pat_|sk-|xox[bp]-|AKIA|eyJ)[\w-]{12,}")


def is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))


def masked(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: MASK if is_secret(name, str(value)) else value for name, value in variables.items()}


def masked_settings(settings: Mapping[str, object]) -> dict[str, object]:
    return {
        name: masked(value) if name == "env" and isinstance(value, dict) else value
        for name, value in settings.items()
    }
