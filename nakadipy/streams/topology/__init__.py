"""The graph of sources, steps, sinks and stores.

`topology` has the public `Topology`, which adds nodes to a `graph.Graph`, as the DSL does too. Both
make them with `nodes`. The graph checks each node as it is added, and at the end cuts itself into
the sub-topologies of a `runtime.plan.Plan`. `describing` prints a plan as text or as a diagram.
"""
