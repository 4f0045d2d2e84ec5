"""The small JSON notes that an application keeps in Kafka and in its state folder."""

import pytest

from nakadipy import NakadiError
from nakadipy.bridge.to_kafka import protocol
from nakadipy.streams import StateError
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.start_offsets import noted_starts

NOT_UTF_8 = b'{"format":1,"id":"\xff","stream_id":"\xff","topics":{"\xff":{}}}'
TOO_DEEP = b'{"format":1,"later":%b}' % (b"[" * 100_000 + b"]" * 100_000)

pytestmark = pytest.mark.parametrize("data", [NOT_UTF_8, TOO_DEEP], ids=["not UTF-8", "too deep"])


def test_a_damaged_start_names_its_topic_and_the_remedy(data):
    with pytest.raises(StateError, match=r"'app-starts' has a record .* `nakadipy streams reset`"):
        noted_starts([data], "app-starts")


def test_a_damaged_instance_file_names_the_remedy(data, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "instance.json").write_bytes(data)
    with pytest.raises(StateError, match=r"not a state folder .* delete it"):
        StateFolder(tmp_path, "app").open()


def test_a_damaged_cursor_of_a_source_s_bridge_is_refused(data):
    with pytest.raises(NakadiError, match="not in cursor format 1"):
        protocol.decoded(data)
