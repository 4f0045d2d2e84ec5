"""HTTP requests to Nakadi and to a token server. Nothing else imports requests or urllib3.

`transport` makes one request, on the connections of `sockets`, which holds it to its deadline.
`problems` turns an error response into an exception, and `retries` says which of those are worth
another try. `api` makes those tries for callers that have no retry loop of their own.
`certificates` chooses and checks the TLS files, and `diversion` sends a test's requests to its
embedded broker.
"""
