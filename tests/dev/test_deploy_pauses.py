from dev.benchmarks.deploys import Call, longest_pause


def test_a_pause_is_a_partitions_own_gap_that_ends_after_the_deploy_began():
    times = {0: [0, 50, 51, 58], 1: [49, 52, 53], 2: [90, 91]}
    calls = [Call(at, partition, 0) for partition in times for at in times[partition]]
    assert longest_pause(reversed(calls), since=50.5) == 7
