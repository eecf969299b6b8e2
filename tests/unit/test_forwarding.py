"""What people forward holds only what is needed. Every secret here is made up."""

import shlex
from pathlib import Path

import pytest

from stepbench.forwarding import failures
from stepbench.forwarding.commands import Disclosure, Value, shown_lines, values_of

FAKE = "madeup" + "0123456789" + "notreal"
SHAPES = [
    r"{\"access_token\": \"§\"}",
    "  password: §",
    "curl -H 'Authorization: Basic §' https://example.org",
    "X-Api-Key:§",
    "curl -s -u me:§ https://example.org",
    "https://example.org/a?page=2&sig=§",
    "https://example.org/a?X-Amz-Signature=§&X-Amz-Expires=60",
    "https://example.org/a?key=§",
    "https://api.telegram.org/bot§",
    "https://example.webhook.office.com/" + "webhookb2/a@b/IncomingWebhook/§/c",
    "https://api.telegram.org/" + "bot1:§/sendMessage",
    "https://chat.example.org/hooks/§",
    "https://chat.example.org/open-apis/bot/v2/hook/§",
    "https://hc-ping.com/§",
    "https://example.org/trigger/done/with/key/§",
    "postgres://me:12/§@db/runs",
    "Max retries exceeded with url: /api/webhooks/1/§ (Caused by",
    "https://§@example.org/a.git",
    "https://me:a/§@example.org",
    "password='it\\'s §'",
    "token: §",
    "comet_key=§",
    "HF_TOKEN_WRITE=§",
    "use_auth_token=§",
    "Cookie: theme=dark; session=§",
    "wandb login §" + "0" * 17,
]


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (
            "python train.py -p § --pw § --login me:§ db.pw=§",
            "python train.py -p *** --pw *** --login *** db.pw=***",
        ),
        (
            "python -m tools.train § --lr 3e-4 --steps=10 -v",
            "python -m tools.train *** --lr 3e-4 --steps=10 -v",
        ),
        (
            "A=§ B=0,1 torchrun --nproc 2 src/train.py -p§",
            "A=*** B=0,1 torchrun --nproc 2 src/train.py -p***",
        ),
        ("accelerate launch a.py --x true --note '§ §'", "accelerate launch a.py --x true --note ***"),
        ("echo § | login && ./go.sh $HOME 2>&1 > §", "echo *** | login && ./go.sh $HOME 2>&1 > ***"),
        ("bash -c 'cd §; python a.py §'", None),
        ("python -c 'print(\"§\")' --pin 123456 --seed 123456", "python -c *** --pin *** --seed 123456"),
        (
            "python a.py -m § --host §.sh --db '$§' --b64 §= --pw -abc",
            "python a.py -m *** --host *** --db *** --b64 *** --pw ***",
        ),
        (
            "python -m torch.distributed.run a.py --password 123",
            "python -m torch.distributed.run a.py --password ***",
        ),
        ("./train --password §.py §==", "./train --password *** ***"),
    ],
)
def test_a_command_shows_its_programs_flags_and_numbers(command, shown):
    (line,) = shown_lines([command.replace("§", "swordfish")])
    assert "swordfish" not in line and line == (shown or line)


def test_a_shells_script_is_read_as_commands():
    argv = ["bash", "-c", "cd swordfish; python a.py --fused x"]
    assert Disclosure().command(argv) == ["bash", "-c", "cd ***; python a.py --fused ***"]


def test_what_differs_is_shown_unless_its_name_or_value_marks_it():
    same = "python a.py --data mine"
    assert shown_lines([f"{same} --opt adam", f"{same} --opt muon compile.mode=max -d cuda:0"]) == [
        "python a.py --data *** --opt adam",
        "python a.py --data *** --opt muon compile.mode=max -d cuda:0",
    ]
    for secret in (
        "-p §",
        "--pw §",
        "--api-key=§",
        "--as me:§",
        "db.pw=§",
        "HF_TOKEN=§",
        "--url https://me:§@a.b",
    ):
        assert "swordfish" not in str(shown_lines([same, f"{same} {secret.replace('§', 'swordfish')}"])), (
            secret
        )
    assert FAKE not in str(shown_lines([same, f"{same} --x {FAKE}"]))


def test_of_a_value_that_differs_in_one_part_the_others_are_left_out():
    lines = [
        f"train --model {name} --opts lr={lr},db=swordfish" for name, lr in (("resnet50x4d16", 1), ("vit", 2))
    ]
    assert shown_lines(lines) == [each.replace("swordfish", "***") for each in lines]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_secret_of_any_shape_stays_out_of_a_command_and_of_a_message(shape):
    text = shape.replace("§", FAKE)
    for argv in (["train", "--x", text], ["sh", "-c", f"train {shlex.quote(text)}"]):
        assert FAKE not in str(Disclosure([values_of(argv), []]).command(argv))
    Path("given").write_text(f"first: 1\nsecond: 2\n{text}\n")
    for hide in (failures.hiding_values([Value("", text)]), failures.hiding_values([], [Path("given")])):
        assert FAKE not in hide(f"{text!r} was refused")


@pytest.mark.parametrize(
    "content",
    [
        "lr: 0.1\ndb:\n  host: a.b\n  word: swordfish  # for staging\n",
        "\ufeffLR=0.1\r\nexport WORD='swordfish'\r\nA=1\r\nB=2",
        '{"lr": 0.1, "db": {"words": ["a", "swordfish"]}}',
        '[db]\nlr = 0.1\nword = "swordfish"\n',
        "words:\n  - first\n  - swordfish\nlr: 0.1\n",
        "machine a.b login me password swordfish",
        "url: postgres://me:swordfish@db/runs\nlr: 0.1\n",
        "swordfish\n",
        "lr: 0.1\nword: |\n  swordfish\nsteps: 5\n",
        "lr: 0.1\nwords: [first, swordfish]\n",
    ],
)
def test_a_value_in_a_file_is_masked_and_the_message_stays_readable(content):
    Path("given.yaml").write_bytes(content.encode())
    Path("vocab.txt").write_text("\n".join(["with", "cannot", "connect", "rate", "lr"]))
    hide = failures.hiding_values([], [Path("given.yaml"), Path("vocab.txt"), Path("gone")])
    assert hide("cannot connect with 'swordfish' at lr 0.1") == "cannot connect with '***' at lr 0.1"


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        (f"cut at {FAKE[:8]}", "cut at ***"),
        (f"cut at {FAKE[:12]}... and on", "cut at ***... and on"),
        ("404 for /notify/swordfish", "404 for /***"),
    ],
)
def test_a_part_of_a_value_is_masked(printed, shown):
    values = [Value("", FAKE), Value("", "https://example.org/notify/swordfish")]
    assert failures.hiding_values(values)(printed) == shown


def test_the_name_of_a_gpus_runtime_stays_in_its_errors():
    """NVIDIA's images set this variable."""
    hide = failures.hiding_values([Value("NVIDIA_PRODUCT_NAME", "CUDA")])
    assert hide("CUDA out of memory") == "CUDA out of memory"


def test_of_a_log_only_the_exceptions_and_their_frames_are_kept():
    log = [
        "word: swordfish",
        "[rank1]: Traceback (most recent call last):",
        '[rank1]:   File "/a/train.py", line 7, in <module>',
        '[rank1]:     connect("swordfish")',
        "[rank1]: db.Refused: tuna is wrong",
        "given: swordfish",
        "swordfish: 1",
    ]
    hide = failures.hiding_values([Value("", "tuna")])
    kept = [*log[1:3], "[rank1]: db.Refused: *** is wrong"]
    assert failures.excerpt(log, hide) == failures.excerpt(kept, hide) == kept


def test_our_own_part_of_a_reason_is_not_masked():
    hide = failures.hiding_values([Value("", "status"), Value("", "timeout")])
    assert (
        failures.with_masked_message("exit status 1: KeyError: status", hide)
        == "exit status 1: KeyError: ***"
    )
    assert failures.with_masked_message("raise `timeout`", hide) == "raise `timeout`"
