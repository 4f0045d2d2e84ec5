import threading

import pytest

from nakadipy.streams import AppState, QueryError, StreamsBuilder
from nakadipy.streams.cluster import local_instance
from tests.helpers.waiting import wait_until

KEYS = [f"key-{n}" for n in range(40)]


def counting(source, sink, step=lambda value: value):
    builder = StreamsBuilder()
    builder.stream(source).peek(step).group_by_key().count(name="counts").to_stream().to(sink)
    return builder


def settled(*apps, tasks):
    def is_settled():
        active = [
            app.metrics().active_tasks
            for app in apps
            if app.join(0) or app.state is AppState.RUNNING
        ]
        return len(active) == len(apps) and all(active) and sum(map(len, active)) == tasks

    wait_until(is_settled, timeout=60)


def test_two_instances_share_the_keys_and_know_who_has_which(kafka, launch):
    source, sink = kafka.topic("in", 4), kafka.topic("out")
    apps = {
        port: launch(counting(source, sink), advertised_host="::1", advertised_port=port)
        for port in (1, 2)
    }
    settled(*apps.values(), tasks=4)
    kafka.send(source, [(key, 1) for key in KEYS])
    wait_until(
        lambda: sum(len(list(app.kv_store("counts").all())) for app in apps.values()) == len(KEYS)
    )
    instances = apps[1].remote_instances()
    assert {(it.id, it.host, it.port, it.store_names) for it in instances} == {
        (app.instance_id, "::1", port, frozenset({"counts"})) for port, app in apps.items()
    }
    assert sorted(place for it in instances for place in it.topic_partitions) == [
        (source, n) for n in range(4)
    ]
    assert [
        apps[apps[2].owner_of("counts", key).port].kv_store("counts").get(key) for key in KEYS
    ] == [1] * len(KEYS)


def test_a_standby_takes_over_with_nothing_to_restore(kafka, launch):
    source, sink = kafka.topic("in", 4), kafka.topic("out")
    stays, leaves = (launch(counting(source, sink), standby_replicas=1) for _ in range(2))
    settled(stays, leaves, tasks=4)
    kafka.send(source, [(key, 1) for key in KEYS])
    wait_until(lambda: len(list(stays.kv_store("counts", stale=True).all())) == len(KEYS))
    wait_until(lambda: stays.metrics().standby_tasks == leaves.metrics().active_tasks)
    assert len(list(stays.kv_store("counts").all())) < len(KEYS)
    restored = stays.metrics().restored_records
    leaves.close()
    settled(stays, tasks=4)
    assert dict(stays.kv_store("counts").all()) == dict.fromkeys(KEYS, 1)
    assert stays.metrics().restored_records == restored


def test_a_zombie_is_fenced_and_its_state_goes_back(kafka, launch):
    source, sink = kafka.topic("in"), kafka.topic("out")
    stuck, released = threading.Event(), threading.Event()

    def hang(value):
        if value == "hang":
            stuck.set()
            released.wait(60)

    impatient = {
        "session.timeout.ms": 2000,
        "heartbeat.interval.ms": 200,
        "max.poll.interval.ms": 2000,
    }
    zombie = launch(counting(source, sink, hang), kafka_consumer=impatient)
    kafka.send(source, [("a", 1)])
    kafka.await_records(sink, 1)
    kafka.send(source, [("a", "hang")])
    assert stuck.wait(30)
    heir = launch(counting(source, sink))
    kafka.await_records(sink, 2)
    released.set()
    wait_until(lambda: zombie.metrics().lost_commits)
    heir.close()
    kafka.send(source, [("a", 1)])
    assert kafka.await_records(sink, 3) == [("a", 1), ("a", 2), ("a", 3)]


def test_queries_from_another_thread_get_an_answer_or_leave_to_retry_through_rebalances(
    kafka, launch
):
    source, sink = kafka.topic("in", 4), kafka.topic("out")
    app = launch(counting(source, sink))
    kafka.send(source, [(str(n), 1) for n in range(2000)])
    counts, outcomes, done = app.kv_store("counts"), set(), threading.Event()
    wait_until(lambda: len(list(counts.all())) == 2000)

    def query():
        while not done.wait(0.001):
            try:
                outcomes.update(count for _, count in counts.all())
            except QueryError as error:
                outcomes.add(f"retry={error.retry}")

    (thread := threading.Thread(target=query)).start()
    other = launch(counting(source, sink))
    settled(app, other, tasks=4)
    other.close()
    settled(app, tasks=4)
    done.set()
    thread.join()
    assert outcomes == {1, "retry=True"}


def test_a_foreign_key_join_crosses_instances(kafka, launch):
    orders, shops, sink = kafka.topic("orders", 3), kafka.topic("shops", 2), kafka.topic("out")

    def joining():
        builder = StreamsBuilder()
        joined = builder.table(orders).join(
            builder.table(shops), lambda _, name: name, foreign_key=str, name="joined"
        )
        joined.to_stream().to(sink)
        return builder

    settled(launch(joining()), launch(joining()), tasks=5)
    kafka.send(orders, [(key, n % 3) for n, key in enumerate(KEYS)])
    kafka.send(shops, [(str(n), f"shop {n}") for n in range(3)])
    expected = {key: f"shop {n % 3}" for n, key in enumerate(KEYS)}
    wait_until(lambda: dict(kafka.read(sink)) == expected)


@pytest.mark.parametrize("failures", [1, 2])
def test_standbys_cover_what_the_group_really_deals_after_a_loss(kafka, launch, failures):
    source, sink = kafka.topic("in", 7), kafka.topic("out")
    apps = [launch(counting(source, sink), standby_replicas=failures, wait=False) for _ in range(3)]
    settled(*apps, tasks=7)
    *gone, heir = sorted(apps, key=lambda app: app.instance_id)

    def held():
        return {*heir.metrics().active_tasks, *heir.metrics().standby_tasks}

    wait_until(lambda: len(held()) == (3 if failures == 1 else 7))
    before = held()
    for app in gone[:failures]:
        app.close()
    settled(*gone[failures:], heir, tasks=7)
    assert set(heir.metrics().active_tasks) == before


def test_watermarks_are_off_while_an_instance_of_the_first_release_runs(
    kafka, launch, logs, monkeypatch
):
    builder = StreamsBuilder(watermarks=True)
    builder.stream(kafka.topic("in", 2)).group_by(str).count()
    with monkeypatch.context() as patch:  # the client id is all that tells the versions apart
        patch.setattr(local_instance, "client_id_of", lambda name, *_: f"nakadipy-{name}")
        old = launch(builder)
    logs.lines.clear()
    new = launch(builder)
    assert logs.saying("watermarks are off until all instances have been upgraded")
    assert {it.id for it in new.remote_instances()} <= {old.instance_id, new.instance_id}
    assert not logs.saying("watermarks are on")
    assert old.close(30)
    logs.wait_for("watermarks are on")
