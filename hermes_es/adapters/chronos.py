"""Chronos on the wire: the agent's calls to the timer, and the tokens that the timer's callbacks carry."""

import asyncio
import hashlib
import time
from datetime import UTC
from typing import Any

import httpx
import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from hermes_es.domain.errors import HermesError, Invalid, Refused
from hermes_es.domain.times import read_timestamp, utc
from hermes_es.settings.http import Chronos

_ALGORITHMS = ("RS256", "RS384", "RS512", "ES256", "ES384")
_PURPOSE = "cron_fire"
_LEEWAY_SECONDS = 30
_TOKEN_SECONDS = 90
_TIMEOUT = httpx.Timeout(15, connect=5)
_KEYS_KEPT_SECONDS = 300
_KEYS_ASKED_SECONDS = 1


class Unreachable(HermesError):
    """The timer could not be asked, or cannot answer anything at present."""


class Portal:
    """The timer, as the agent sees it. A call raises `Unreachable`, or `Refused` if it is only this one that fails."""

    def __init__(self, settings: Chronos) -> None:
        self._url, self._callback_url = settings.portal_url.rstrip("/"), settings.callback_url
        token = settings.token.get_secret_value() if settings.token else ""
        self._client = httpx.Client(headers={"Authorization": f"Bearer {token}"}, timeout=_TIMEOUT)

    def armed(self) -> dict[str, int | None]:
        response = self._call("GET", "list")
        try:
            return {row["job_id"]: read_timestamp(row["fire_at"], UTC) for row in response.json()["armed"]}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Unreachable(f"the list of timers from {self._url} cannot be read: {error!r}") from None

    def set(self, job_id: str, at: int | None) -> None:
        if at is None:
            self._call("POST", "cancel", job_id=job_id)
        else:
            fire_at = utc(at).isoformat()
            timer = {"job_id": job_id, "fire_at": fire_at, "dedup_key": f"{job_id}:{fire_at}"}
            self._call("POST", "provision", **timer, agent_callback_url=self._callback_url)

    def _call(self, method: str, verb: str, **body: str) -> httpx.Response:
        try:
            response = self._client.request(method, f"{self._url}/api/agent-cron/{verb}", json=body or None)
        except httpx.HTTPError as error:
            raise Unreachable(f"cannot reach the timer at {self._url}: {error!r}") from None
        if not response.is_success:
            kind = Refused if response.status_code in (400, 409, 413, 422) else Unreachable
            raise kind(f"the timer at {self._url} answered {verb} with {response.status_code}: {response.text[:300]!r}")
        return response


class Verifier:
    """Checks the token of a fire."""

    def __init__(self, settings: Chronos) -> None:
        self._settings = settings
        self._pem = None if settings.nas_jwks_url.startswith(("http://", "https://")) else _public_key(settings)
        self._keys: dict[str | None, Any] = {}
        self._fetched_at = self._asked_at = -float("inf")
        self._fetching = asyncio.Lock()

    async def verify(self, token: str) -> None:
        """Raises `Refused`, with the cause."""
        portal = self._settings.portal_url.rstrip("/")
        try:
            claims = jwt.decode(
                token,
                self._pem or await self._key(jwt.get_unverified_header(token).get("kid")),
                _ALGORITHMS,
                {"require": ["exp", "aud"]},
                audience=self._settings.expected_audience,
                issuer=[portal, f"{portal}/"] if portal else None,
                leeway=_LEEWAY_SECONDS,
            )
        except (jwt.PyJWTError, httpx.HTTPError, httpx.InvalidURL, ValueError, TypeError, OverflowError) as error:
            raise Refused(repr(error)[:200]) from None
        if claims.get("purpose") != _PURPOSE:
            raise Refused(f"its purpose is not {_PURPOSE}")

    async def _key(self, id: str | None) -> Any:
        """Anybody can name an unknown key, so the set is fetched at most once a second."""
        if not self._knows(id):
            async with self._fetching:
                if not self._knows(id) and time.monotonic() - self._asked_at > _KEYS_ASKED_SECONDS:
                    await self._fetch()
        if not self._knows(id):
            raise Refused("its key is not in the JWKS")
        return self._keys[id]

    def _knows(self, id: str | None) -> bool:
        return id in self._keys and time.monotonic() - self._fetched_at < _KEYS_KEPT_SECONDS

    async def _fetch(self) -> None:
        try:
            async with httpx.AsyncClient(timeout=_TIMEOUT) as client:
                keys = (await client.get(self._settings.nas_jwks_url)).raise_for_status().json()["keys"]
            self._keys, self._fetched_at = {key.key_id: key.key for key in jwt.PyJWKSet(keys).keys}, time.monotonic()
        except (KeyError, AttributeError):
            raise Refused("chronos.nas_jwks_url does not give a JWKS") from None
        finally:
            self._asked_at = time.monotonic()


def _public_key(settings: Chronos) -> Any:
    try:
        return serialization.load_pem_public_key(settings.nas_jwks_url.encode())
    except ValueError:
        raise Invalid("chronos.nas_jwks_url: it must be an http(s):// address, or a public key in PEM") from None


def new_signing_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


class Callbacks:
    """The agents, as the timer sees them. Redirects are not followed: they could lead to any address."""

    def __init__(self, signing_key: str, issuer: str) -> None:
        try:
            key = serialization.load_pem_private_key(signing_key.encode(), None)
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name != "secp256r1":
            raise Invalid("the timer's key is not a P-256 private key in PEM; delete its file to have a new one made")
        public = ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
        self._key, self._key_id, self._issuer = key, hashlib.sha256(public["x"].encode()).hexdigest()[:16], issuer
        self.jwks = {"keys": [{**public, "kid": self._key_id, "alg": "ES256", "use": "sig"}]}
        self.client = httpx.AsyncClient(timeout=None, limits=httpx.Limits(max_connections=None))

    async def fire(self, agent: str, callback_url: str, job_id: str, fire_at: str) -> str | None:
        """None if the agent accepted the call, and otherwise what went wrong. The answer's body is never read."""
        now = int(time.time())
        claims = {"iss": self._issuer, "aud": f"agent:{agent}", "purpose": _PURPOSE, "iat": now}
        token = jwt.encode({**claims, "exp": now + _TOKEN_SECONDS}, self._key, "ES256", {"kid": self._key_id})
        call = self.client.stream(
            "POST",
            f"{callback_url.rstrip('/')}/api/cron/fire",
            json={"job_id": job_id, "fire_at": fire_at},
            headers={"Authorization": f"Bearer {token}"},
        )
        try:
            async with asyncio.timeout(_TOKEN_SECONDS / 2), call as response:  # a cold start is part of the wait
                return None if response.is_success else f"HTTP {response.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            return type(error).__name__
