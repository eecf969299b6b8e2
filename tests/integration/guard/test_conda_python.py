"""Conda's Python, which many PyTorch images have, lacks the functions of `os` that need a recent kernel."""

import os
from pathlib import Path

import pytest

from stepbench.launch import guarding
from stepbench.plan import generated_config


@pytest.fixture(autouse=True)
def without_them(monkeypatch):
    for name in ("pidfd_open", "memfd_create", "copy_file_range"):
        monkeypatch.delattr(os, name, raising=False)


def test_the_guard_works():
    assert guarding.obstacle.__wrapped__() is None


def test_a_config_with_a_secret_runs_from_memory():
    config = generated_config.of_a_profile(["HF_TOKEN=not-a-real-one python train.py"], {})
    saved = generated_config.save("profile.yaml", config, Path.cwd())
    assert "not-a-real-one" in saved.read_text()
    assert "not-a-real-one" not in Path("results/profile.yaml").read_text()
