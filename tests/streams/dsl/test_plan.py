"""A plan is data: it can be asked what each step does, and with which of the user's functions."""

import operator
from dataclasses import dataclass

from nakadipy.streams import JoinWindow, Processor, Session
from nakadipy.streams.operators import operations
from nakadipy.streams.runtime.plan import Step
from nakadipy.streams.signatures import UserFunction
from tests.helpers.streams import ms, pairs


def steps(plan):
    nodes = (node for subtopology in plan.subtopologies for node in subtopology.nodes)
    return {node.name: node for node in nodes if isinstance(node, Step)}


def kinds_and_functions(builder):
    return [
        (step.kind, [each.function for each in step.operation.functions])
        for step in steps(builder.build().plan()).values()
    ]


def of_value(value):
    return value


def of_both(key, value):
    return key


class Idle(Processor):
    def process(self, key, value):
        pass


def test_a_step_holds_the_users_own_function_and_whether_it_takes_the_key(builder):
    builder.stream("in").filter_not(of_value).map_values(of_both)
    assert [step.operation for step in steps(builder.build().plan()).values()] == [
        operations.FilterNot(UserFunction(of_value, takes_key=False)),
        operations.MapValues(UserFunction(of_both, takes_key=True)),
    ]


def test_every_step_names_its_kind_and_its_functions(builder):
    branch = builder.stream("in").split(big=of_value, default="rest")["big"]
    sessions = branch.process_values(Idle).group_by_key().windowed_by(Session(ms(1), grace=ms(0)))
    sessions.aggregate(int, operator.sub, operator.add).to_stream().foreach(of_both)
    assert kinds_and_functions(builder) == [
        ("split", [of_value]),
        ("branch", []),
        ("branch", []),
        ("process", [Idle]),
        ("aggregate", [int, operator.sub, operator.add]),
        ("to-stream", []),
        ("foreach", [of_both]),
    ]


def test_a_lookup_names_the_functions_that_it_runs_again(builder):
    rows = builder.table("rows").filter(of_value).map_values(of_both)
    builder.stream("in").join(rows, operator.add)
    assert kinds_and_functions(builder) == [
        ("table", []),
        ("table-filter", [of_value]),
        ("table-map-values", [of_both]),
        ("look-up", [of_value, of_both]),
        ("join", [operator.add]),
    ]


def test_a_later_step_that_needs_old_values_changes_only_later_plans(builder):
    counts = builder.stream("in").group_by_key().count()
    before = builder.build().plan()
    counts.group_by(lambda count: ("all", count))
    after = builder.build().plan()
    assert [steps(plan)["count-1"].operation.sends_old for plan in (before, after)] == [False, True]


def test_null_keys_are_kept_only_on_the_way_to_a_left_join(builder):
    joined = builder.stream("left").repartition().select_key(of_value)
    builder.stream("other").repartition()
    window = JoinWindow(ms(1), grace=ms(0))
    joined.left_join(builder.stream("right"), operator.add, window=window).repartition()
    assert {
        name: step.operation.is_bypassed
        for name, step in steps(builder.build().plan()).items()
        if step.kind == "drop-null-keys"
    } == {
        "drop-null-keys-1": True,
        "drop-null-keys-2": False,
        "drop-null-keys-3": True,
        "drop-null-keys-4": False,
    }


def test_a_function_need_not_be_hashable(builder, drive):
    @dataclass
    class Always:
        topic: str

        def __call__(self, value):
            return self.topic

    builder.stream("in").repartition().to(Always("out"))
    driver = drive(builder)
    driver.send("in", "k", 1)
    assert pairs(driver) == [("k", 1)]
