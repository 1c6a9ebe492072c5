"""The plan file."""

import json

import pytest

from ttsolve.ir.errors import InputError
from ttsolve.ir.rewrite.loop_plan import LoopPlan
from ttsolve.ir.rewrite.op_plan import BodyPlan, OpPlan
from ttsolve.live.plans import KernelPlan, Key, load_plans, save_plans, stale_because

KEY = Key("gemm", "abc", "3.6.0", "cuda:90")
PLAN = KernelPlan(KEY, (LoopPlan(0, {4: 2, 9: 1}, {9: 1}, {4: 3}, 4),), ((7, 12),), {(0, 4): "a"})


@pytest.fixture
def file(tmp_path):
    save_plans(tmp_path / "plan.json", [PLAN])
    return tmp_path / "plan.json"


def test_a_plan_survives_saving_and_an_editor(file):
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    (plan,) = load_plans(file)
    assert (plan, plan.edited, plan.labels[0, 4]) == (PLAN, False, "a")


def test_a_schedule_of_ops_keeps_its_moves(file):
    ops = OpPlan((BodyPlan(0, {0: 2}, ((1, 0), (2, 1))),), 168, 40, moves=((7, 12),))
    save_plans(file, [KernelPlan(KEY, ops=ops)])
    (plan,) = load_plans(file)
    assert (plan.ops, plan.edited) == (ops, False)


def test_an_edited_plan_stays_marked_as_untried(file):
    file.write_text(file.read_text().replace('"latency": 2', '"latency": 3'))
    save_plans(file, load_plans(file))
    assert load_plans(file)[0].edited


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 1', '"format": 99', "version 99 is not supported"),
        ('"format": 1', '"schema": 1', "not a plan"),
        ('"latency": 2', '"latency": -2', "gemm: .*latency' must be .* from 0 to 64, not -2"),
        ('"latency": 2', '"latency": true', "latency' must be a whole number"),
        ('"latency": 2', '"latenzy": 2', "unknown key 'latenzy'"),
        ('"kernels": [', '"kernels": [3,', r"'kernels\[0\]' must be a table"),
        ('"latency": 2', '"latency" 2', "not JSON"),
    ],
)
def test_a_damaged_plan_is_refused_with_the_cause(file, old, new, cause):
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause) as error:
        load_plans(file)
    assert error.value.file == str(file)


def test_the_order_of_compilation_does_not_show_in_the_file(file):
    other = KernelPlan(Key("attention", "abc", "3.6.0", "cuda:90"))
    save_plans(file, [PLAN, other])
    assert [each["name"] for each in json.loads(file.read_text())["kernels"]] == [
        "attention",
        "gemm",
    ]


def test_staleness_names_what_changed():
    assert "Triton 3.6.0" in stale_because(Key("gemm", "abc", "3.9.0", "cuda:90"), [PLAN])
    assert "cuda:90" in stale_because(Key("gemm", "abc", "3.6.0", "cuda:80"), [PLAN])
    assert "code" in stale_because(Key("gemm", "def", "3.6.0", "cuda:90"), [PLAN])
    assert stale_because(Key("other", "abc", "3.6.0", "cuda:90"), [PLAN]) is None
