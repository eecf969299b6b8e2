"""Real profiles of a mixture of experts and from rocmProfileData, against totals from outside stepbench."""

import csv

import pytest

from stepbench.readers.categories import Categories
from stepbench.readers.profiles import read_profile


@pytest.mark.parametrize("name", ["deepseek-v3-train.json.gz", "rocm-matmul.rpd"])
def test_a_profile_has_its_true_totals(corpus, name):
    with (corpus / "structured/TRUTH.tsv").open(newline="") as file:
        (row,) = (row for row in csv.DictReader(file, delimiter="\t") if row["file"] == name)
    profile = read_profile(corpus / "structured" / name)
    assert sum(kernel.calls for kernel in profile.kernels) == int(row["kernel_calls"])
    assert sum(kernel.total_ns for kernel in profile.kernels) == int(row["kernel_time_ns"])
    assert profile.timeline.compute_ns


def test_deepeps_kernels_are_communication_and_only_attention_is_attention(corpus):
    profile = read_profile(corpus / "structured/deepseek-v3-train.json.gz")
    entries = Categories().of_all(profile)
    sending = [kernel for kernel, category in entries if category == "communication"]
    assert (sum(each.calls for each in sending), sum(each.total_ns for each in sending)) == (32, 113_030_000)
    assert profile.timeline.exposed_comm_ns == 4_162_000
    for kernel, category in entries:
        assert (category == "attention") == ("flash::" in kernel.name), kernel.name
    assert {category for kernel, category in entries if "cast_to_fp8" in kernel.name} == {"element-wise"}
