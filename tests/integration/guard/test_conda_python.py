"""Conda's Python, which many PyTorch images have, lacks the functions of `os` that need a recent kernel."""

import os

from stepbench.launch import guarding


def test_the_guard_works_without_them(monkeypatch):
    for name in ("pidfd_open", "memfd_create", "copy_file_range"):
        monkeypatch.delattr(os, name, raising=False)
    assert guarding.obstacle.__wrapped__() is None
