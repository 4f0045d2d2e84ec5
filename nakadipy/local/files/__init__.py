"""Files of events, and the way from a file through the embedded Nakadi to a handler.

`event_files` reads a file's events in bounded memory. `feed` publishes them to the broker as fast
as a consumer commits them. `holding` tells a run that should end with the last event when to stop
waiting for a handler that never commits.
"""
