"""The one reading of a bearer token, which the HTTP and MCP servers share."""

from runweave.core.extend import bearer_token, token_lookup


def test_only_a_whole_token_under_the_bearer_scheme_has_an_owner():
    owner_of = token_lookup({"secret": "ada", "other": "bob"})
    for header in ("Bearer secret", "bearer secret", "BEARER  secret "):
        assert owner_of(bearer_token(header)) == "ada"
    for header in ("", "Bearer", "Bearer ", "secret", "Basic secret", "Bearer secre", "Bearer é"):
        assert owner_of(bearer_token(header)) is None
