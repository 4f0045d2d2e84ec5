"""Counts an audience's votes in rounds of a minute: live, and for good once a round is over.

    nakadipy streams run examples.streams.live_voting:topology \\
        --local examples/streams/data/votes.jsonl --close-windows
"""

from datetime import timedelta

from nakadipy.streams import StreamsBuilder, Tumbling

# A vote that was cast in time may take ten seconds to arrive.
ROUNDS = Tumbling(timedelta(minutes=1), grace=timedelta(seconds=10))

builder = StreamsBuilder()
tally = (
    builder.stream("votes")
    .group_by(lambda vote: vote["song"])
    .windowed_by(ROUNDS)
    .count(name="tally")
)
tally.to_stream().to("live-scores")
tally.suppress(name="open-rounds").to_stream().to("results")
topology = builder.build()
