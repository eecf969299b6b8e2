from stepbench.analysis.stored_results import StoredResults
from stepbench.store import Store
from sweeps import labels, plan_experiment, settings_of


def groups(plan):
    return [member.group for member in plan.experiments[0].members]


def test_a_matrix_crosses_values_with_bundles_and_drops_the_excluded():
    recipes = {"full": {"precision": "fp32"}, "mixed": {"precision": "fp16", "loss_scale": 1024}}
    plan = plan_experiment(
        matrix={"devices": [1, 4], "recipe": recipes}, exclude=[{"devices": 4, "recipe": "full"}]
    )
    assert labels(plan) == ["devices=1 recipe=full", "devices=1 recipe=mixed", "devices=4 recipe=mixed"]
    assert [each["loss_scale"] for each in settings_of(plan)] == ["dynamic", 1024, 1024]


def test_a_matrix_compares_only_like_work():
    plan = plan_experiment(matrix={"seq_len": [64, 128], "batch": [2, 4]})
    assert groups(plan) == [0, 0, 1, 1]


def test_each_rung_stands_on_the_one_before():
    plan = plan_experiment(ladder=[{"precision": "bf16", "env": {"A": 1}}, {"env": {"B": 2}}])
    assert labels(plan) == ["baseline", "precision=bf16 A=1", "precision=bf16 A=1 B=2"]
    assert [each["env"] for each in settings_of(plan)] == [{}, {"A": "1"}, {"A": "1", "B": "2"}]


def test_each_cell_of_a_crossed_matrix_has_its_own_baseline():
    plan = plan_experiment(
        matrix={"batch": [2, 4]}, variants={"plain": None, "fused": {"fused_optimizer": True}}
    )
    assert labels(plan) == ["batch=2 plain", "batch=2 fused", "batch=4 plain", "batch=4 fused"]
    assert groups(plan) == [0, 0, 1, 1]


def test_the_global_batch_is_divided_among_ranks_and_micro_batches():
    plan = plan_experiment(settings={"global_batch": 48, "accumulation": 3}, matrix={"devices": [1, 4]})
    assert [each["batch"] for each in settings_of(plan)] == [16, 4]


def test_a_variant_may_give_the_batch_the_other_way():
    plan = plan_experiment(settings={"global_batch": 48, "devices": 2}, variants={"a": {}, "b": {"batch": 2}})
    assert [each["global_batch"] for each in settings_of(plan)] == [48, 4]


def test_a_secret_stays_out_of_labels():
    plan = plan_experiment(ladder=[{"env": {"HF_TOKEN": "one"}}, {"env": {"HF_TOKEN": "two"}}])
    assert labels(StoredResults(plan, Store()).for_people().plan) == [
        "baseline",
        "HF_TOKEN=***",
        "HF_TOKEN=*** (3)",
    ]
