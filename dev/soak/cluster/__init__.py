"""Runs a bridge and two stream instances on three brokers through faults, at default settings.

`run` puts the processes on a `network` of namespaces, and has `faults` strike them. The stream
application, its input and its checks are those of the streams soak. `bridge` is the bridge's
process, and `orders` its input and its check. `meter` times the standstills of committed output.
"""
