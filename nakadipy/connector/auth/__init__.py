"""Where the bearer tokens for Nakadi come from.

`tokens` has the protocol for a provider, the providers for a fixed token and a file, and
`TokenSource`, through which the connector asks any provider. `oauth` has the provider for OAuth2
client credentials, which keeps its token fresh in a `TokenCache`.
"""
