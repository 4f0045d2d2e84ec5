"""Counts words, and writes a word's new count each time that it comes.

    nakadipy streams run examples.streams.word_count:topology \\
        --local examples/streams/data/lines.jsonl --value text
"""

import re

from nakadipy.streams import StreamsBuilder

builder = StreamsBuilder()
(
    builder.stream("lines", value_serde="string")
    .flat_map_values(lambda line: re.findall(r"\w+", (line or "").lower()))
    .group_by(lambda word: word)
    .count(name="counts")
    .to_stream()
    .to("word-counts", value_serde="long")
)
topology = builder.build()
