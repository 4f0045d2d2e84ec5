"""A store whose files are damaged is restored, if there is anything to restore it from."""

import pytest

from nakadipy.streams import StateError
from tests.helpers.waiting import wait_until

KEYS = ["cut", "gone", "manifest", "current"]


def damage(folder, how):
    table = max(folder.glob("*.sst"))
    if how == "cut":
        table.write_bytes(table.read_bytes()[:100])
    elif how == "gone":
        table.unlink()
    elif how == "manifest":
        max(folder.glob("MANIFEST-*")).unlink()
    elif how == "current":
        (folder / "CURRENT").write_bytes(b"")
    else:
        table.write_bytes(b"\xff" * 20 + table.read_bytes()[20:])


@pytest.fixture
def stores(kafka, tmp_path):
    return tmp_path / "kept" / kafka.name / "stores"


def count_once(kafka, launch, builder, topic, expected, names):
    kafka.send(topic, [("k", 1)])
    app = launch(builder, folder="kept")
    wait_until(lambda: app.join(0) or all(app.kv_store(n).get("k") == expected for n in names), 60)
    assert app.close(40)
    app.join()


def test_stores_that_do_not_open_are_restored(kafka, launch, builder, stores):
    topic, names = kafka.topic("in"), kafka.topic("names")
    kafka.send(names, [("k", "Kim")])
    grouped = builder.stream(topic).group_by_key()
    for name in KEYS:
        grouped.count(name=name)
    builder.global_table(names, name="names")
    topology = builder.build()
    count_once(kafka, launch, topology, topic, 1, KEYS)
    for name in KEYS:
        damage(stores / name / "0", name)
    damage(stores / "names" / "0", "cut")
    count_once(kafka, launch, topology, topic, 2, KEYS)
    assert launch(topology, folder="kept").kv_store("names").get("k") == "Kim"


def test_damage_that_only_a_read_finds_ends_one_run_and_no_more(kafka, launch, builder, stores):
    builder.stream(topic := kafka.topic("in")).group_by_key().count(name="counts")
    topology = builder.build()
    count_once(kafka, launch, topology, topic, 1, ["counts"])
    damage(stores / "counts" / "0", "block")
    with pytest.raises(StateError, match="the next start restores this damaged store"):
        launch(topology, folder="kept", wait=False).join(60)
    count_once(kafka, launch, topology, topic, 2, ["counts"])


def test_a_damaged_store_without_a_changelog_is_kept(kafka, launch, builder, stores):
    builder.stream(topic := kafka.topic("in")).group_by_key().count(name="counts", changelog=False)
    topology = builder.build()
    count_once(kafka, launch, topology, topic, 1, ["counts"])
    damage(stores / "counts" / "0", "current")
    with pytest.raises(StateError, match="is damaged, and has no changelog"):
        launch(topology, folder="kept", wait=False).join(60)
    assert list((stores / "counts" / "0").glob("*.sst"))
