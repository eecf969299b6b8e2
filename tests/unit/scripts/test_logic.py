"""What is decided about a script outside its processes."""

import pytest
from markdown_it import MarkdownIt

from stepbench.errors import InputError
from stepbench.plan import generated_config
from stepbench.plan.config import load_config
from stepbench.plan.planner import make_plan
from stepbench.programs.script_samples import count_samples
from stepbench.programs.worker_reports import rank_reports
from stepbench.readers.figures import of_ranks
from stepbench.report import markdown
from stepbench.worker.protocol import BatchSource, Step, WorkerReport
from sweeps import MACHINE, plan_experiment, plan_script


def only_point(plan):
    return next(iter(plan.points.values()))


def figures_of(*ranks, **given):
    """Each rank is a list of the fields of its timed steps."""
    reports = [
        WorkerReport(
            n,
            len(ranks),
            batches=BatchSource("Net"),
            warmup=1,
            steps=[Step(**{"ms": 10, "samples": 4, "shape": [4]} | each) for each in [{}, *steps]],
        )
        for n, steps in enumerate(ranks)
    ]
    _, samples_of = count_samples(reports, [True] * len(ranks[0]), given.get("samples_per_step"))
    return of_ranks(rank_reports(reports, samples_of=samples_of))


def test_a_step_in_which_one_rank_evaluates_or_saves_is_a_chore_for_all():
    found = figures_of(
        [{}, {"ms": 510, "spare_calls": 9}, {"ms": 210, "saves_s": [0.2]}, {}],
        [{}, {"ms": 510}, {"ms": 210}, {}],
    )
    assert (found.step_ms, found.chores_ms, found.checkpoint_s) == (10, {"inference": 125, "saving": 50}, 0.2)
    assert found.samples_per_s == pytest.approx(32 / 0.74)


def test_where_every_step_evaluates_that_time_is_taken_off_the_plain_step():
    found = figures_of([{"ms": 110, "evaluation_s": 0.06, "saves_s": [0.04]}] * 4)
    assert (found.step_ms, found.evaluation_s) == pytest.approx((10, 0.24))


def test_a_stall_and_a_call_in_every_step_are_timed():
    assert figures_of([{"spare_calls": 1}] * 3 + [{"spare_calls": 1, "ms": 50}]).step_ms == 20


@pytest.mark.parametrize(("compiling", "step_ms"), [(1, 10), (8, 1000)])
def test_compiling_is_in_the_plain_step_only_where_it_never_ends(compiling, step_ms):
    assert figures_of([{"graphs": 1, "ms": 1000}] * compiling + [{}] * (8 - compiling)).step_ms == step_ms


def test_a_short_batch_counts_as_it_is_and_a_given_count_is_global():
    assert figures_of([{}, {"samples": 1}]).samples_per_s == 250
    assert figures_of([{}], [{}], samples_per_step=30).samples_per_s == 3000


def test_a_setting_that_a_placeholder_uses_belongs_to_the_script():
    own = {"precision": "16-mixed", "steps": "010", "compile": "no", "memory_limit": "x", "timeout": "soon"}
    point = only_point(
        plan_script("python plain.py {precision} {steps} {compile} {memory_limit} {timeout}", own)
    )
    assert point.argv[2:] == list(own.values())
    assert (point.steps, point.timeout_s, point.ours("memory_limit"), point.ours("precision")) == (
        "auto",
        3600,
        None,
        None,
    )


@pytest.mark.parametrize(("role", "groups", "maths"), [("shape", 2, 2), ("work", 1, 2), ("switch", 1, 1)])
@pytest.mark.parametrize("workload", ["script", "command"])
def test_roles_decide_what_is_compared(workload, role, groups, maths):
    settings = {"command": ["true", "{n}"]} | ({"metric": "(1)"} if workload == "command" else {})
    members = (
        plan_experiment(workload, settings=settings, matrix={"n": [1, 2]}, roles={"n": role})
        .experiments[0]
        .members
    )
    assert (len({each.group for each in members}), len({each.maths for each in members})) == (groups, maths)


def test_other_work_is_checked_under_the_baselines_switches():
    variants = {"base": {"size": 1, "fast": 0}, "both": {"size": 2, "fast": 1}}
    plan = plan_script(
        "python plain.py {size} {fast}", variants=variants, roles={"fast": "switch"}, parity=True
    )
    assert {tuple(job.stand_in.argv[2:]) for job in plan.jobs.values() if job.stand_in} == {("2", "0")}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (dict(command="python -uI plain.py"), "with `-uI` Python loads no hook"),
        (dict(roles={"stesp": "switch"}), "no point has the setting 'stesp'; did you mean 'steps'"),
        (dict(roles={"steps": "swich"}), "did you mean 'switch'"),
        (dict(settings={"metric": "(1)"}), "unknown setting 'metric'"),
        (dict(settings={"warmup_steps": 0}), "warmup_steps"),
        (dict(fail_on="slow"), "did you mean 'slower'"),
    ],
)
def test_a_mistake_in_a_scripts_config_is_named(given, message):
    with pytest.raises(InputError, match=message):
        plan_script(**given)


@pytest.mark.parametrize(
    ("text", "argv", "env"),
    [
        ("python 'my train.py' --lr 010", ["python", "my train.py", "--lr", "010"], {}),
        ("A=1 B='x y' python t.py no", ["python", "t.py", "no"], {"A": "1", "B": "x y"}),
        ("python t.py '{name}' '{\"a\": 1}' 'a|b'", ["python", "t.py", "{name}", '{"a": 1}', "a|b"], {}),
        ("cd src && python t.py ${LR}", ["bash", "-c", "cd src && python t.py ${LR}"], {}),
        ('python t.py "$HOME"', ["bash", "-c", 'python t.py "$HOME"'], {}),
    ],
)
def test_ab_takes_a_command_as_a_shell_would(text, argv, env, tmp_path):
    file = generated_config.save("ab.yaml", generated_config.of_commands([text, text], {}, {}), tmp_path)
    plan = make_plan(load_config(file), MACHINE)
    first, second = (plan.points[member.point] for member in plan.experiments[0].members)
    assert (first.argv, first.env, second.argv, plan.folder) == (argv, env, argv, ".")


def test_ab_leaves_no_secret_in_its_config_and_runs_with_it(tmp_path):
    file = generated_config.save(
        "ab.yaml",
        generated_config.of_commands(["HF_TOKEN=sesame123456 python a.py", "true"], {}, {}),
        tmp_path,
    )
    assert "sesame" not in (tmp_path / "results/ab.yaml").read_text()
    plan = make_plan(load_config(file), MACHINE)
    assert (only_point(plan).env, plan.folder) == ({"HF_TOKEN": "sesame123456"}, ".")


@pytest.mark.parametrize("commands", [["python a.py"], ["python 'a.py", "b"], ["", "b"]])
def test_ab_refuses_what_is_not_two_commands(commands):
    with pytest.raises(InputError):
        generated_config.of_commands(commands, {}, {})


@pytest.mark.parametrize(
    "words", ["a|b *c* _d_ `e` [f](g) ~~h~~", "<img src=x> &amp; \\", "# 1\n- 2", "@me #1 https://x.org"]
)
def test_users_text_stays_text_in_markdown(words):
    page = MarkdownIt("gfm-like", {"linkify": False}).parse(f"| {markdown.text(words)} |\n|---|")
    (cell,) = [token for token in page if token.type == "inline"]
    assert [(each.type, each.content.replace("\u200b", "")) for each in cell.children] == [
        ("text", " ".join(words.split()))
    ]
    assert "@me" not in cell.children[0].content and "://" not in cell.children[0].content


@pytest.mark.parametrize("markup", ["GH-12", ":tada:", "1. "])
def test_users_text_starts_none_of_githubs_own_markup(markup):
    assert markup not in markdown.text(f"{markup} x")
