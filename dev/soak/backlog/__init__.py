"""Works off a backlog in Nakadi with two instances and kills, and compares that with `--local`.

`flights` makes the input, `instance` has the topology, and `run` strikes and judges.
"""
