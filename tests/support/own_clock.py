"""Reads the rate that a script prints when it runs without us."""

import re
import shlex
import statistics
import subprocess
import sys


def own_rate(command, with_switches=None):
    """Runs the script to its end, under `apply` if a file is given. A first epoch holds its start-up."""
    applying = [sys.executable, "-m", "stepbench", "apply", with_switches, "--"] if with_switches else []
    printed = subprocess.check_output([*applying, *shlex.split(command)], text=True)
    rates = list(map(float, re.findall(r"ips: ([\d.]+)", printed)))
    return statistics.harmonic_mean(rates[1:] or rates)
