"""Tokens for SASL/OAUTHBEARER: one that is given, or OAuth's client credentials grant."""

import time
from urllib.parse import quote_plus

import msgspec
import urllib3
from kafka.net.sasl.oauth import AbstractTokenProvider

from evenscore.core.errors import InputError
from evenscore.core.kafka.variables import KAFKA

_TIMEOUT_SECONDS = 4
_USED_SHARE_OF_LIFE = 0.5
"""A broker asks for a new login before a token expires, and must not then be shown the same one."""


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 0


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Is asked at each login, so a token or a client secret that is kept in a file may change at any time."""

    def __init__(self) -> None:
        self._url = KAFKA.get("OAUTH_URL")
        self._token, self._renew_at = "", 0.0
        if self._url:
            _client_credentials()
        elif not KAFKA.get("OAUTH_TOKEN"):
            raise InputError(
                f"OAUTHBEARER needs a token. Set {KAFKA.prefix}OAUTH_TOKEN_FILE, or else OAUTH_URL, "
                "OAUTH_CLIENT_ID and OAUTH_CLIENT_SECRET."
            )
        pairs = [pair.partition("=") for pair in (KAFKA.get("OAUTH_EXTENSIONS") or "").split(",") if pair]
        if not all(value for _, _, value in pairs):
            raise InputError(f"Write {KAFKA.prefix}OAUTH_EXTENSIONS as name=value,name=value.")
        self._extensions = {name.strip(): value.strip() for name, _, value in pairs}

    def token(self) -> str:
        if not self._url:
            return KAFKA.required("OAUTH_TOKEN")
        if (now := time.monotonic()) >= self._renew_at:
            grant = _request_grant(self._url)
            self._token, self._renew_at = grant.access_token, now + _USED_SHARE_OF_LIFE * grant.expires_in
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions


def _client_credentials() -> str:
    return ":".join(quote_plus(KAFKA.required(name)) for name in ("OAUTH_CLIENT_ID", "OAUTH_CLIENT_SECRET"))


def _request_grant(url: str) -> _Grant:
    fields = {"grant_type": "client_credentials"}
    if scope := KAFKA.get("OAUTH_SCOPE"):
        fields["scope"] = scope
    headers = urllib3.make_headers(basic_auth=_client_credentials())
    try:
        with urllib3.PoolManager(timeout=_TIMEOUT_SECONDS, retries=False) as pool:
            answer = pool.request("POST", url, fields=fields, headers=headers, encode_multipart=False)
        return msgspec.json.decode(answer.data, type=_Grant, strict=False)
    except urllib3.exceptions.HTTPError as error:
        raise ConnectionError(f"{KAFKA.prefix}OAUTH_URL cannot be reached: {error}") from None
    except msgspec.DecodeError:
        raise ConnectionError(f"{KAFKA.prefix}OAUTH_URL gave no token, with status {answer.status}") from None
