"""The embedded Nakadi's HTTP API.

`server` accepts connections and runs a thread for each. It reads a request's body with `bodies`,
and hands a `messages.Request` to `routes`, which calls the broker. A route returns either a
`messages.Response` or an open stream, whose lines the server writes until the stream ends.
"""
