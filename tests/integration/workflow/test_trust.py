"""Names stay names, stored files stay data, and secrets stay out of what is forwarded."""

import base64
import gzip
import json
import re
from pathlib import Path

import pytest

from stepbench import records
from stepbench.analysis.stored_results import StoredResults
from stepbench.data.shards import Features
from stepbench.errors import InputError
from stepbench.store import Store
from stored import store_runs
from sweeps import TINY_BERT, extract_all, labels, plan_experiment, shell, stepbench, table, write_config

NAME = "../../../out $(touch ran) `touch ran`; 'it\"s' {x} 測"


@pytest.mark.slow
def test_no_name_leaves_results_or_reaches_a_shell_and_no_secret_is_stored(tmp_path, monkeypatch):
    (home := tmp_path / "a/b/c d").mkdir(parents=True)
    monkeypatch.chdir(home)
    monkeypatch.setenv("DATABASE", "shell-hunter2")
    monkeypatch.setenv("NCCL_AUTH_TOKEN", "tuning-hunter2")
    Path("text {1}'.txt").write_text("A b a. B a b. A a b.\n\n" * 40)
    Path("vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n.\n")
    script = shell("echo $API_KEY; echo ips: 5", env={"API_KEY": "config-hunter2"})
    experiments = {
        NAME: {"workload": "bert", "settings": TINY_BERT | {"data": NAME}, "variants": {NAME: {}}},
        "script": {"workload": "command", "settings": script},
    }
    datasets = {NAME: {"kind": "text", "path": "text {1}'.txt", "tokenizer": "vocab.txt"}}
    write_config({"repeats": 1, "machine_card": False, "datasets": datasets, "experiments": experiments})
    before = set(tmp_path.rglob("*"))
    done = stepbench("run", "sweep.yaml", "--config", f"tag={NAME}")
    assert done.returncode == 0, done.stdout
    assert table("summary")[0]["experiment"] == NAME

    made = set(tmp_path.rglob("*")) - before
    assert {path.relative_to(home).parts[0] for path in made} == {"results"}
    leaks = [path.name for path in made if path.is_file() and b"hunter2" in path.read_bytes()]
    assert leaks == ["rank-0.log"]  # what the script itself printed


def forwarded(*said):
    """All that is written for people."""
    files = [Path("results/report.html"), *Path("results").glob("tables/*"), *Path("results").glob("plots/*")]
    inside = re.findall(r'"data:([^;"]+);base64,([^"]+)', files[0].read_text())
    unpacked = [
        (gzip.decompress if "gzip" in kind else bytes)(base64.b64decode(text)) for kind, text in inside
    ]
    return "\n".join(
        [*said, *(raw.decode(errors="replace") for raw in [*unpacked, *map(Path.read_bytes, files)])]
    )


def test_no_secret_reaches_what_people_forward_and_harmless_values_do(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2-shell")
    settings = {
        "command": ["sh", "-c", 'echo "Error: $HF_TOKEN or $0 refused, $1"; exit 1', "{hook}", "{flag}"],
        "metric": "ips: (.)",
        "hook": "https://hooks.slack.com/services/T0/B0/hunter2hook",
        "env": {"MAX_TOKEN_LEN": 4096, "DATABASE": "postgres://me:hunter2-url@db/runs"},
    }
    flags = {"flag": ["--hf_token=hunter2-one", "--hf_token=hunter2-two"]}
    experiment = {"workload": "command", "settings": settings, "matrix": flags}
    write_config({"repeats": 1, "experiments": {"e": experiment}})
    said = forwarded(stepbench("run", "sweep.yaml").stdout, stepbench("plan", "sweep.yaml").stdout)
    assert [row["status"] for row in table("summary")] == ["crashed"] * 2
    assert "hunter2" not in said
    assert "Error: *** or" in said and "4096" in said


LEAKY = """
import os, subprocess, yaml
config = yaml.safe_load(open("config.yaml"))
print(yaml.dump(config), config, os.environ, os.sys.argv)
key = dict(line.strip().split("=") for line in open(".env"))["SERVICE"]
fetched = subprocess.check_output(["cat", "../login"], text=True).strip()
values = key, config["db"]["word"], fetched, os.environ["MINE"], os.sys.argv[2]
raise PermissionError("{}, {}, {}, {} and {} failed".format(*values))
"""


@pytest.mark.slow
def test_values_without_a_telling_name_stay_out_and_a_reader_still_sees_what_failed(monkeypatch):
    Path("login").write_text("swordfishA")
    Path("project").mkdir()
    monkeypatch.chdir("project")
    monkeypatch.setenv("MINE", "swordfishB")
    Path("config.yaml").write_text("db:\n  word: swordfishC\n  other: swordfishD\n")
    Path(".env").write_text("SERVICE=swordfishE\n")
    Path("train.py").write_text(LEAKY)
    same = "X=swordfishF python train.py -p swordfishG --login me:swordfishH db.word=swordfishI --lr 0.1"
    done = stepbench("ab", f"{same} --opt adam", f"{same} --opt muon --pw swordfishJ", "--repeats", "1")
    summary = Path("results/summary.md").read_text()
    said = forwarded(done.stdout, summary)
    assert done.returncode == 1 and "swordfish" not in said
    assert "PermissionError: ***, ***, ***, *** and *** failed" in said and "line 8, in" in said
    assert "--lr 0.1 --opt muon" in summary and "--lr 0.1 --opt adam" in summary
    assert "swordfishI" in Path("results/ab.yaml").read_text()


def test_a_label_that_is_made_from_a_command_holds_only_what_differs():
    commands = [["train", "--as", "swordfish", "--opt", each] for each in ("adam", "muon")]
    plan = plan_experiment("command", settings={"metric": "(.)"}, matrix={"command": commands})
    assert labels(StoredResults(plan, Store()).for_people().plan) == [
        f'command=["train", "--as", "***", "--opt", "{each}"]' for each in ("adam", "muon")
    ]


def test_secrets_in_results_that_are_already_stored_are_masked(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "hunter2-shell")
    plan = plan_experiment("command", settings=shell("python train.py --hf_token=hunter2-flag"), repeats=1)
    records.save(Path("results/sweeps/plan-0001.json"), plan)
    text = "PermissionError: hunter2-shell and hunter2-flag were refused"
    store_runs(plan, "baseline", "crashed", reason=text, log_lines=[text], warnings=[text])
    said = forwarded(stepbench("report").stdout)
    assert "hunter2" not in said and "PermissionError: *** and *** were refused" in said


def test_features_that_claim_to_hold_objects_are_refused():
    (features,) = extract_all(plan_experiment("dit", settings={"data": "sample"}))
    path = next(features.rglob("shard.json"))
    shard = json.loads(path.read_text())
    shard["columns"]["latents"] = ["|O", [path.with_name("latents.bin").stat().st_size // 8]]
    path.write_text(json.dumps(shard))
    with pytest.raises(InputError, match="damaged"):
        Features(features)
