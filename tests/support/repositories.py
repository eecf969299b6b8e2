"""Makes commits in the current folder."""

import subprocess
from pathlib import Path


def git(*arguments):
    who = [
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "protocol.file.allow=always",
    ]
    return subprocess.check_output(["git", *who, *arguments], text=True, stderr=subprocess.DEVNULL).strip()


def commit(message="a change", **files):
    for name, text in files.items():
        (path := Path(f"{name.replace('__', '/')}.py")).parent.mkdir(exist_ok=True)
        path.write_text(text)
        git("add", path)
    git("commit", "--allow-empty", "-m", message)
    return git("rev-parse", "HEAD")
