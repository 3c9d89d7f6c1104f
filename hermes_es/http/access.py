"""Who is calling: the bearer of a token, or a browser that has traded one for a cookie.

Browsers send a cookie to every port of its host, and with requests that other ports' pages make. So the cookie alone
only reads, and only from the console's own pages. To write, a page must also send the *console key* in a header. It
gets that key once, in the fragment of the redirect that sets the cookie, and keeps it in `localStorage`, which no other
site or port can reach.
"""

import hmac
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

from fastapi.responses import RedirectResponse
from starlette.requests import HTTPConnection

from hermes_es.domain.errors import Invalid
from hermes_es.http.problems import Problem
from hermes_es.settings.http import Token

OWNER = "http"
"""The name of the token in the home."""
CONSOLE_HEADER = "X-Hermes-Console"
_READS = ("GET", "HEAD")
_COOKIE_SECONDS = 30 * 24 * 3600


class Caller(NamedTuple):
    name: str
    read_only: bool = False


def bearer(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def unauthorised(detail: str) -> Problem:
    return Problem(401, "invalid_api_key", detail, {"WWW-Authenticate": "Bearer"})


def _derive(token: str, purpose: str) -> str:
    """Also how secrets are looked up: the time that it takes to compare digests tells nothing of what made them."""
    return hmac.digest(token.encode(), purpose.encode(), "sha256").hex()


class Bearers:
    """Callers by their tokens."""

    def __init__(self, tokens: Mapping[Caller, str]) -> None:
        self._by_token = {_derive(token, "token"): caller for caller, token in tokens.items()}
        if len(self._by_token) < len(tokens):
            raise Invalid(f"two of these have the same token: {', '.join(caller.name for caller in tokens)}")

    def holder(self, token: str) -> Caller:
        if caller := self._by_token.get(_derive(token, "token")):
            return caller
        raise unauthorised("that token is not known here" if token else "send `Authorization: Bearer <token>`")


class Access(Bearers):
    def __init__(self, own: str, named: Mapping[str, Token]) -> None:
        if OWNER in named:
            raise Invalid(f"http.tokens.{OWNER}: that is the name of the token in the home; choose another")
        tokens = {Caller(name, entry.read_only): entry.token.get_secret_value() for name, entry in named.items()}
        tokens[Caller(OWNER)] = own
        super().__init__(tokens)
        self._cookie_name = f"hermes_es_{_derive(own, 'name')[:8]}"  # two homes on one host keep a cookie each
        self._by_cookie = {
            _derive(_derive(token, "cookie"), "token"): (caller, _derive(token, "console"))
            for caller, token in tokens.items()
        }

    def caller(self, request: HTTPConnection) -> Caller:
        """Who makes this request, if they may. Otherwise it raises a `Problem`: 401 or 403."""
        cookie = request.cookies.get(self._cookie_name)
        by_cookie = cookie and "authorization" not in request.headers
        caller = self._browser(request, cookie or "") if by_cookie else self.holder(bearer(request))
        if caller.read_only and request.scope["method"] not in _READS:
            raise Problem(403, "read_only", f"the token {caller.name} may only read")
        return caller

    def exchange(self, request: HTTPConnection, token: str) -> RedirectResponse:
        """Trade a token for the cookie, and redirect to `/#key=<console key>`. Neither can be turned back into it."""
        self.holder(token)
        response = RedirectResponse(f"{quote(request.scope['path'])}#key={_derive(token, 'console')}", 303)
        response.set_cookie(
            self._cookie_name,
            _derive(token, "cookie"),
            _COOKIE_SECONDS,
            httponly=True,
            samesite="strict",
            secure=request.scope["scheme"] == "https",
        )
        return response

    def _browser(self, request: HTTPConnection, cookie: str) -> Caller:
        if (found := self._by_cookie.get(_derive(cookie, "token"))) is None:
            raise unauthorised("the cookie is for a token that is no longer known; open /?token=<token> again")
        (caller, key), headers = found, request.headers
        own_page = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        own_origin = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
        if not own_origin or not (own_page or headers.get("sec-fetch-dest") == "document"):
            raise Problem(403, "cross_origin", "the cookie counts only on the console's own pages")
        reads = request.scope["method"] in _READS
        if not reads and not hmac.compare_digest(headers.get(CONSOLE_HEADER, "").encode(), key.encode()):
            raise Problem(403, "console_key", f"a write by cookie needs {CONSOLE_HEADER}; open /?token=<token> again")
        return caller
