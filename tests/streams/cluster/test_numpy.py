import numpy as np


def test_numpys_scalars_pass_a_repartition_topic_a_changelog_and_a_sink(kafka, builder, launch):
    source, out = kafka.topic("in", 3), kafka.topic("out")
    numbers = builder.stream(source).map(lambda n: (str(n % 2), np.int64(n))).group_by_key()
    numbers.reduce(lambda one, other: np.sum([one, other])).to_stream().to(out)
    kafka.send(source, [(str(n), n) for n in range(10)])
    launch(builder)
    assert dict(kafka.await_records(out, 10)) == {"0": 20, "1": 25}
