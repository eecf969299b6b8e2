from pathlib import Path

import pytest

from stepbench.errors import InputError
from stepbench.plan.config import load_config
from stepbench.plan.planner import make_plan
from sweeps import MACHINE, labels, plan_config, settings_of

BERT = "experiments:\n  e:\n    workload: bert\n"
SCRIPT = "experiments:\n  e:\n    workload: command\n"
BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("experimnts: {}", "unknown key 'experimnts'; did you mean 'experiments'?"),
        ("", "has no `experiments`"),
        ("- a", "should hold `key: value` lines"),
        ("a: [", "not valid YAML"),
        ("experiments:\n\te: 1", "line 2: not valid YAML"),
        ("title:\xa0A\nrepeats: 1", "it has no-break spaces"),
        ("experiments:\n\xa0\xa0e: {}", "line 2: it has no-break spaces"),
        ("repeats: 1\nrepeats: 2", "line 2: 'repeats' is given twice"),
        ("repeats: 0", "repeats: should be greater than or equal to 1"),
        (BOMB, "aliases expand"),
        ("a: " + "[" * 5000, "nested more than"),
        ("a: &a [*a]", "aliases expand"),
        ("experiments: {e: {workload: brt}}", "unknown workload 'brt'; did you mean 'bert'?"),
        ("experiments: {e: {settings: {}}}", "experiments.e: 'workload' is missing"),
        (BERT + "    ladders: []", "experiments.e: unknown key 'ladders'; did you mean 'ladder'?"),
        (
            BERT + "    settings: {precison: bf16}",
            "e.settings: unknown key 'precison'; did you mean 'precision'?",
        ),
        (
            BERT + "    ladder: [{compile: true}, {precision: b16}]",
            "rung 2: precision: unknown value 'b16'; did",
        ),
        (BERT + "    settings: {batch: 2.5}", "batch: should be a valid integer, or 'max', not '2.5'"),
        (BERT + "    settings: {lr: .nan}", "lr: should be a valid number"),
        (BERT + "    settings: {batch: [2, 4]}", "put the list under `matrix`"),
        (BERT + "    settings: {compile: maybe}", "'reduce-overhead'"),
        (BERT + "    settings: {batch: 2, global_batch: 4}", "give batch or global_batch, not both"),
        (BERT + "    settings: {global_batch: 6, devices: 4}", "make it a multiple of 4"),
        (BERT + "    settings: {compile: true, warmup_steps: 0}", "compiling would be timed"),
        (BERT + "    settings: {lr_warmup: 0.1}", "lr_warmup needs an `lr_schedule`"),
        (BERT + "    settings: {unpad: true, data: sample, compile: reduce-overhead}", "a CUDA graph for"),
        (BERT + "    matrix: {batch: [2, 4]}\n    ladder: [{global_batch: 8}]", "set by both matrix.batch"),
        (BERT + "    settings: {data: wiki}", "unknown dataset 'wiki'"),
        (BERT + "    settings: {sources: [gone.py]}", "'gone.py' matches no file"),
        (BERT + "    matrix: {batch: 2}", "should be a list of values"),
        (BERT + "    matrix: {batch: [2, 4]}\n    exclude: [{bach: 2}]", "did you mean 'batch'?"),
        (BERT + "    matrix: {batch: [2, 4]}\n    exclude: [{batch: 3}]", "batch=3 matches no combination"),
        (BERT + "    matrix: {batch: [2]}\n    exclude: [{batch: 2}]", "leaves no point"),
        (
            BERT + "    matrix: {batch: [2, 4]}\n    ladder: [{batch: 8}]",
            "set by both matrix.batch and ladder",
        ),
        (BERT + "    ladder: [{batch: 2}]\n    variants: {a: {}}", "has both `ladder` and `variants`"),
        (BERT + "    variants: {a: {}, b: {precision: FP32}}", "'a' and 'b' are the same point"),
        (BERT + "    variants: {a: {}, b: {timeout: 5}}", "'a' and 'b' are the same point"),
        (BERT + "    profile: [torc]", "'torch'"),
        (
            BERT + "    matrix: {" + ", ".join(f"k{n}: [0,1,2,3,4,5,6,7,8,9]" for n in range(9)) + "}",
            "1,000,000,000",
        ),
        (f"repeats: 1000\n{BERT}    matrix: {{seed: {list(range(101))}}}", "over 100,000 runs"),
        ("datasets: {w: {kind: txt, path: x}}\n" + BERT, "unknown kind 'txt'; did you mean 'text'?"),
        ("datasets: {sample: {kind: text, path: x}}\n" + BERT, "taken by built-in data"),
        (
            "datasets: {w: {kind: text, path: gone}}\n" + BERT + "    settings: {data: w}",
            "gone does not exist",
        ),
        (SCRIPT + "    settings: {command: python a.py, metric: (.)}", "write a list"),
        (SCRIPT + "    settings: {command: [a], metric: ips}", "needs one group"),
        (SCRIPT + "    settings: {command: [a], metric: (.), timeot: 1}", "did you mean 'timeout'?"),
        (SCRIPT + "    settings: {command: [a, '{n}'], metric: (.)}", "{n} names no setting"),
        (SCRIPT + "    settings: {command: [a, {n}], metric: (.), n: 1}", "put a placeholder in quotes"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_mistake_is_named_with_its_file_and_cure(config, message):
    with pytest.raises(InputError) as error:
        plan_config(config)
    assert str(error.value).startswith("sweep.yaml: ")
    assert message in str(error.value)


def test_values_are_read_as_people_type_them():
    typed = plan_config(BERT + "    settings: {lr: 3e-4, precision: BF16, compile: yes, steps: 1_000}")
    clean = plan_config(BERT + "    settings: {lr: 0.0003, precision: bf16, compile: true, steps: 1000}")
    assert settings_of(typed) == settings_of(clean)
    assert settings_of(typed)[0]["lr"] == 0.0003
    assert list(typed.points) == list(clean.points)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_plan(encoding):
    text = "title: Größe 測定\n" + BERT
    clean = plan_config(text)
    Path("sweep.yaml").write_text(text, encoding=encoding, newline="\r\n")
    assert make_plan(load_config(Path("sweep.yaml")), MACHINE) == clean


def test_names_and_arguments_stay_text():
    plan = plan_config(
        SCRIPT
        + "    settings: {command: [a, 010, 1.10, '{n}', '${n}', '{{n}}', '{\"k\": 1}'], metric: (.)}\n"
        "    variants: {off: {n: no}, on: {n: 1e-4}}"
    )
    assert labels(plan) == ["off", "on"]
    assert [point.argv[1:] for point in plan.points.values()] == [
        ["010", "1.10", value, "${n}", "{n}", '{"k": 1}'] for value in ("no", "1e-4")
    ]


def test_anchors_and_merge_keys_work():
    plan = plan_config(BERT + "    variants: {a: &a {batch: 2, steps: 7}, b: {<<: *a, batch: 4}}")
    assert [(each["batch"], each["steps"]) for each in settings_of(plan)] == [(2, 7), (4, 7)]
