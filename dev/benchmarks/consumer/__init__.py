"""Measures the consumer, beside other Nakadi clients and the limits of the machine.

`source` is a minimal Nakadi that streams the bytes of a `tape`. `cases` lists what is measured,
`run` gives each case's contender (in `contenders` or `jvm`) its turns, and `report` and `chart`
present the figures. `shapes` has the types into which events are decoded.
"""
