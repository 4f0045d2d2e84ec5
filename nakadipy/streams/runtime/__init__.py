"""Runs a plan: a task for each sub-topology and partition, over whatever log it is given."""
