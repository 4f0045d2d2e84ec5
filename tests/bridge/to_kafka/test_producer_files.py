"""A bridge makes room for its producers' files, or says how many it needs."""

import re

from tests.helpers.limits import run_with_open_files

PROGRAM = """
from nakadipy.bridge import Bridge

with Bridge() as bridge:
    while not bridge.join(0.05) and bridge.metrics().committed_events < {count}:
        pass
"""


def filled(site, partitions):
    site.create(partitions, partition_strategy="user_defined")
    site.publish([{"n": n, "metadata": {"partition": str(n)}} for n in range(partitions)])
    return PROGRAM.format(count=partitions)


def test_a_low_soft_limit_is_no_obstacle(site):
    code, output = run_with_open_files(
        64, 400, filled(site, 16), **site.values(commit_timeout_secs=60)
    )
    assert (code, sorted(site.numbers())) == (0, list(range(16))), output


def test_a_low_hard_limit_ends_it_at_the_start_with_the_number_needed(site):
    code, output = run_with_open_files(100, 100, filled(site, 16), **site.values())
    assert code == 1, output
    assert re.search(r"SettingsError.*16 producers need about 2\d\d open", output, re.DOTALL)
    assert site.nakadi.cursors(site.subscription_id) == {}  # it has opened no stream


def test_only_the_partitions_that_it_is_given_need_room(site):
    filled(site, 16)
    values = site.values(partitions=f"{site.name}:3", commit_timeout_secs=60)
    code, output = run_with_open_files(100, 100, PROGRAM.format(count=1), **values)
    assert (code, site.numbers()) == (0, [3]), output
