"""No known secret is stored, and nothing harmless is hidden. test_forwarding.py has the unknown ones.

Every token here is made up.
"""

import json
import os
import time
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec
import pytest

from stepbench.store.masking import MASK, Secrets, masked, masked_by_name

FAKE = "madeup" + "0123456789" + "notreal"
HF = "hf_" + "x" * 34
COMMIT = "0123abcd" * 5
PEM_LINES = ["MADEUP" + "a" * 58, "NOTREAL" + "b" * 57]
PEM = "\n".join(["-----BEGIN PRIVATE" + " KEY-----", *PEM_LINES, "-----END PRIVATE" + " KEY-----"])


class Inner(msgspec.Struct, frozen=True):
    key: str
    note: str


class Record(msgspec.Struct, kw_only=True):
    run_id: str = ""
    needs: dict[str, str] = {}
    settings: dict[str, Any] = {}
    command: list[str] = []
    log_lines: list[str] = []
    step_ms: list[float] = []
    inner: tuple[Inner, ...] = ()


@pytest.fixture(autouse=True)
def empty_environment(monkeypatch):
    for name in list(os.environ):
        monkeypatch.delenv(name)


@pytest.mark.parametrize("secret", [FAKE, "hunter2"])
@pytest.mark.parametrize(
    "template",
    [
        "--hf_token=§",
        "python train.py --token § --lr 3",
        "python train.py --wandb-api-key '§' --lr 3",
        "HF_TOKEN=§ python train.py",
        'export DB_PASSWORD="§"; run',
        "train.py +logger.apiKey=§ seed=1",
        "HF_TOKEN=§,seq_len=16",
        "environ({'HOME': '/root', 'WANDB_API_KEY': '§', 'LANG': 'C'})",
        "os.environ['HF_TOKEN'] = '§'",
        "Namespace(lr=0.1, hf_token='§', pad_token='<pad>')",
        "Config(password=§)",
        "Command '['train', '--token', '§']' returned 1",
        '{"client_secret":"§","n":1}',
        "Server=db;PWD=§;Port=1",
        "Authorization: Bearer §",
        "{'Authorization': 'Bearer §'}",
        "postgres://me:§@db.example.org:5432/runs",
        "redis://:§@example.org",
        "https://x-access-token:§@example.org/a/b.git",
        "https://example.org/a?token=§&page=2",
        "posting to https://hooks.slack.com/§ failed",
    ],
)
def test_only_the_secret_is_cut_out_of_a_text(template, secret):
    hidden = template.replace("§", MASK)
    assert masked([template.replace("§", secret), f"got {secret}."]) == [hidden, "got ***."]
    assert masked(hidden) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "https://hooks.slack.com/" + "services/T0/B0/§",
        "https://discord.com/api/" + "webhooks/1/§",
        "NEW_TOKEN=§",
        "https://me:a@§@example.org",
        "--password=two words, §",
        "Namespace(hf_token='§",
        "sent Bearer §",
        *(
            f"rejected {start}§"
            for start in ["hf_", "ghp_", "github_pat_", "glpat-", "sk-", "sk-ant-", "xoxb-"]
        ),
        "eyJ" + "a" * 12 + ".eyJ" + "b" * 12 + ".§",
        PEM.replace(PEM_LINES[1], "§"),
        repr(PEM.replace(PEM_LINES[1], "§")),
    ],
)
def test_a_secret_is_hidden_though_nothing_was_learned(text):
    hidden = Secrets().mask(text.replace("§", FAKE))
    assert FAKE not in hidden
    assert masked(hidden) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'x'",
        "unexpected token: foo",
        "SyntaxError: Unexpected token: 'foo'",
        "the parity pass: ok",
        "Invalid password: please try again",
        "/etc/passwd: Permission denied",
        "Missing key: encoder.layer.0.attention.self.key.weight",
        f"commit {COMMIT}",
        "void at::native::sort_by_key::kernel<float, 128>(Key*, int)",
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64",
        "hf_Bert hf_GPT2_large hf_hub_download sk-learn-compatible-estimator",
        "ms/token: ([0-9.]+)",
        r"token=(\d+)",
        "ms/token: 12.5, time per token: 12 ms, ms/token=12",
        "--hf_token={token}",
        "--hf_token=$HF_TOKEN",
        'train --token "${HF_TOKEN}" --password $(cat file)',
        "https://me:${PASSWORD}@example.org",
        "Authorization: Bearer $HF_TOKEN",
        "argument --token: expected one argument",
        "train --token --lr 3 --use_auth_token data",
        "if token == other:",
        "Namespace(hf_token=None, api_key='', eos_token='</s>')",
        "https://example.org:8080/@me/docs?page=2&sort_key=name#top",
        "https://example.org/ddp_comm_hooks/default.py",
        "ssh://git@host/team/repo.git",
        f"docker://ubuntu:22.04@sha256:{COMMIT}",
        "/repo/.git/hooks/pre-commit",
    ],
)
def test_a_harmless_text_is_kept(text):
    assert masked(text) == text


@pytest.mark.parametrize(
    "name",
    [
        *["HF_TOKEN", "NCCL_AUTH_TOKEN", "API_KEY", "API_TOKEN", "WANDB_API_KEY", "OPENAI_KEY", "HF_TOKEN_2"],
        *[
            "AWS_SECRET_ACCESS_KEY",
            "PGPASSWORD",
            "MYSQL_PWD",
            "DB_PASS",
            "GITHUB_PAT",
            "accessToken",
            "token",
        ],
        *["S3_KEY", "S3_TOKEN", "K8S_TOKEN", "s3Token", "TOKEN2", "DB_PASSWORD_PROD", "SECRET_KEY_BASE"],
        *["webhook", "slack_webhook_url", "Authorization"],
    ],
)
def test_any_value_under_a_secret_name_is_hidden(name):
    assert masked({name: "abc"}) == masked_by_name({name: "abc"}) == {name: MASK}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAX_TOKEN_LEN", "4096"),
        ("pad_token", "PAD"),
        ("eos_token", "50256"),
        ("batch_token", "4096"),
        ("ignore_token", "-100"),
        ("compiler_pass", "inline"),
        ("video_token", "<video>"),
        ("max_new_tokens", "4096"),
        ("token_budget", "4096"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("tokenizer", "bert-base-uncased"),
        ("tokens_per_s", "1234"),
        ("sort_key", "length"),
        ("text_key", "text"),
        ("join_key", "user_id"),
        ("cache_key", COMMIT),
        ("PWD", "/home/Me"),
        ("OLDPWD", "/home/Me"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-XXXX/agent.1"),
        ("HF_TOKEN_PATH", "/home/me/token"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/Me/account.json"),
        ("use_auth_token", "true"),
        ("NCCL_IB_PKEY", "0x7fff"),
        ("author", "someone"),
        ("webhook_timeout", "30"),
    ],
)
def test_a_harmless_setting_is_kept(name, value):
    forms = [{name: value}, f"{name}={value}", [f"--{name}", value], repr({name: value}), value]
    assert masked(forms) == forms
    assert masked_by_name({name: value}) == {name: value}


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (["--token", "abcd", "data", "abcd"], ["--token", MASK, "data", MASK]),
        (["--token", "--lr", "3"], ["--token", "--lr", "3"]),
        ([1, 2.5, None, "--token=abcd"], [1, 2.5, None, "--token=***"]),
        ({"password": 987654, "log": "got 987654"}, {"password": MASK, "log": "got ***"}),
        ({"token": True, "secret": None, "auth": 0.5}, {"token": True, "secret": None, "auth": 0.5}),
        ({"api_keys": ["abcd"], "secrets": {"a": "efgh"}}, {"api_keys": [MASK], "secrets": {"a": MASK}}),
        ({"token": "abc", "log": "abc true"}, {"token": MASK, "log": "abc true"}),
        ({"HF_TOKEN=***": "fast"}, {"HF_TOKEN=***": "fast"}),
        (f"{PEM}\nand on", PEM.replace("\n".join(PEM_LINES), MASK) + "\nand on"),
        ({HF: HF, 8: "ok"}, {HF: MASK, 8: "ok"}),
    ],
)
def test_containers(given, shown):
    assert masked(given) == masked(shown) == shown


ODD = 'made up/"é\\+' + FAKE
HOOK = "https://example.org/notify/" + FAKE


@pytest.mark.parametrize(
    ("secret", "printed", "shown"),
    [
        (FAKE, f"a{FAKE}b", "a***b"),
        (FAKE, f"cut at {FAKE[:7]}", f"cut at {FAKE[:7]}"),
        (ODD, quote(ODD, safe=""), MASK),
        (ODD, quote_plus(ODD), MASK),
        (ODD, json.dumps(ODD), '"***"'),
        (ODD, repr(ODD), "'***'"),
        (PEM, PEM_LINES[1], MASK),
        (HOOK, "see https://example.org", "see https://example.org"),
        ("1234", "pin 1234.", "pin ***."),
        ("1234", "ab1234cd 1234.5 0.1234 12345", "ab1234cd 1234.5 0.1234 12345"),
        ("true", "it is true", "it is true"),
        ("not\udcffutf8", "got not\udcffutf8", "got ***"),
    ],
)
def test_a_value_from_the_shell_is_found_however_it_is_printed(monkeypatch, secret, printed, shown):
    monkeypatch.setenv("SOME_SECRET", secret)
    assert masked(printed) == masked(shown) == shown


def test_a_record_keeps_its_type_and_its_structure_and_the_original_is_untouched():
    def record(secret):
        return Record(
            run_id="beef-r1",
            needs={"tuning": "beef-r1"},
            settings={"env": {"A": secret}},
            command=["train", "--token", secret],
            log_lines=[f"401 for {secret}"],
            step_ms=[1.5, 2.5],
            inner=(Inner(key="beef", note=secret),),
        )

    original = record("beef")
    copy = masked(original)
    assert copy == record(MASK)
    copy.step_ms.clear()
    copy.needs.clear()
    assert original == record("beef")


def test_a_secret_is_learned_from_another_source():
    assert masked(f"401 for {FAKE}", Record(command=["sh", "-c", f"run --token {FAKE}"])) == "401 for ***"


def test_masking_by_name_replaces_whole_values_and_ignores_the_shell(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", FAKE)
    variables = {"A": FAKE, "B": f"use {HF}", "https_proxy": "http://me:hunter2@example.org"}
    assert masked_by_name(variables) == {"A": FAKE, "B": MASK, "https_proxy": MASK}


@pytest.mark.parametrize(
    "piece",
    [
        "a",
        "1",
        " ",
        "key=",
        "token='",
        "--token ",
        "://a:",
        "http://a/",
        "eyJ-",
        "curl ",
        "(",
        "Bearer ",
        FAKE[:9],
    ],
)
def test_a_long_line_takes_no_quadratic_time(piece):
    line = piece * (200_000 // len(piece))
    started = time.process_time()
    masked([line, {"token": line + "!"}], {"token": FAKE})
    assert time.process_time() - started < 10
