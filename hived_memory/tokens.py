"""Ed25519 keys, and the PASETO v4.public tokens that they sign and verify."""

import base64
import re
import secrets
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import msgspec
import pyseto
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from hived_memory import text_files
from hived_memory.errors import ConfigError, TokenError
from hived_memory.grant import with_confinement, with_lifetime

DEVELOPMENT_PUBLIC_KEY = "61a2d0067233cf8d6570c76f37573cbc31d33032ab256fe0c8032c0987d0fbf9"
"""mindD's published key. Its secret half is public too, so anyone can sign for it."""

_HEADER = "v4.public."
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")
_PRINTED_SECRET = re.compile(r"secret_key_hex:\s*(\S+)")
_SECRET_FORMS = "128 hex digits, a 32-byte seed, PEM or k4.secret PASERK"


class SigningKey:
    """A secret key. Only `secret_hex` gives the secret away."""

    def __init__(self, seed: bytes) -> None:
        self._seed = seed
        public = Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw()
        self.public_hex = public.hex()
        self.id = pyseto.Key.from_asymmetric_key_params(4, x=public).to_paserk_id()
        self._key = pyseto.Key.from_asymmetric_key_params(4, d=seed)
        self._footer = msgspec.json.encode({"kid": self.id})

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(32))

    @classmethod
    def parse(cls, secret: str | bytes) -> Self:
        """Read mindD's hex, alone or as `keygen` prints it, a seed (raw or hex), PEM or PASERK."""
        raw = _decode_secret(secret)
        if len(raw) not in (32, 64):
            raise ConfigError(
                f"the signing key is not {_SECRET_FORMS}; `hived-memory keygen` makes one"
            )
        key = cls(raw[:32])
        if raw[32:] and raw[32:].hex() != key.public_hex:
            raise ConfigError(
                "the signing key's public half does not belong to its seed; copy the key again"
            )
        return key

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        try:
            return cls.parse(Path(path).read_bytes())
        except OSError as error:
            # The path is left out, in case it is the key itself, put in the wrong setting.
            raise ConfigError(f"cannot read the signing key file: {error.strerror}") from None

    @property
    def secret_hex(self) -> str:
        """The seed and then the public key, as `mindctl` writes them."""
        return self._seed.hex() + self.public_hex

    @property
    def is_published(self) -> bool:
        """Whether it is mindD's development key."""
        return self.public_hex == DEVELOPMENT_PUBLIC_KEY

    def sign(self, claims: Mapping[str, Any]) -> str:
        """A token with exactly these claims."""
        return pyseto.encode(self._key, msgspec.json.encode(claims), self._footer).decode()

    def mint(self, claims: Mapping[str, Any], *, issuer: str, now: float, ttl: float) -> str:
        """A token with these claims that lives for `ttl` seconds from `now`."""
        return self.sign(with_lifetime(claims, issuer=issuer, now=now, ttl=ttl))

    def __repr__(self) -> str:
        return f"<SigningKey {self.id}>"


def _decode_secret(secret: str | bytes) -> bytes:
    """The seed, with the public key if the form has one. Empty if it is no known form."""
    if isinstance(secret, bytes) and len(secret) == 32:
        return secret
    try:
        text = text_files.decode(secret if isinstance(secret, bytes) else secret.encode())
    except ValueError:
        raise ConfigError("the signing key is not Unicode text; save it as UTF-8") from None
    if not text.strip():
        raise ConfigError("the signing key is empty; `hived-memory keygen` makes one")
    if printed := _PRINTED_SECRET.search(text):
        text = printed[1]
    elif "public_key_hex" in text or "PUBLIC KEY" in text or "k4.public." in text:
        raise ConfigError("the signing key is a public key; give the secret one")
    text = "\n".join(filter(None, map(str.strip, text.splitlines()))).strip("\"'")
    try:
        if text.startswith("-----"):
            key = load_pem_private_key(text.encode(), password=None)
            return key.private_bytes_raw() if isinstance(key, Ed25519PrivateKey) else b""
        if text.startswith("k4.secret."):
            return base64.urlsafe_b64decode(text.removeprefix("k4.secret."))
        return bytes.fromhex(text)
    except ValueError, TypeError, UnsupportedAlgorithm:
        return b""


class Verifier:
    """Checks signature and expiry. A refusal is worded as mindD words it."""

    def __init__(self, public_key_hexes: Iterable[str]) -> None:
        try:
            self._keys = [
                pyseto.Key.from_asymmetric_key_params(4, x=bytes.fromhex(public_hex))
                for public_hex in public_key_hexes
            ]
        except ValueError:
            raise ConfigError("a public key must be 64 hex digits") from None

    def verify(self, token: str, now: float) -> tuple[dict[str, Any], float]:
        """The claims of a token that is valid at `now`, `with_confinement`, and its expiry."""
        parts = token.split(".")
        if len(parts) not in (3, 4):
            raise TokenError(f"invalid number of message parts in token ({len(parts)})")
        if not token.startswith(_HEADER):
            header = ascii(f"{parts[0]}.{parts[1]}."[:16])[1:-1]
            raise TokenError(f"message header `{header}' is not valid, expected `{_HEADER}'")
        if not all(map(_is_strict_base64url, parts[2:])):
            raise TokenError("illegal base64 data")
        try:
            payload = pyseto.decode(self._keys, token).payload
        except pyseto.PysetoError, ValueError:
            raise TokenError("bad signature") from None
        assert isinstance(payload, bytes)
        try:
            claims = msgspec.json.decode(payload, type=dict[str, Any])
        except msgspec.MsgspecError:
            raise TokenError("claims are not a JSON object") from None
        expires_at = _expiry(claims)
        if now >= expires_at:
            raise TokenError("this token has expired")
        return with_confinement(claims), expires_at


def _is_strict_base64url(text: str) -> bool:
    try:
        base64.b64decode(text, b"-_", padded=False, ignorechars=b"", canonical=True)
    except ValueError:
        return False
    return True


def _expiry(claims: Mapping[str, Any]) -> float:
    # pyseto would accept a token without `exp`.
    if "exp" not in claims:
        raise TokenError("value for key `exp' not present in claims")
    try:
        if _RFC_3339.fullmatch(claims["exp"]):
            return datetime.fromisoformat(claims["exp"]).timestamp()
    except TypeError, ValueError:
        pass
    raise TokenError("`exp' is not an RFC 3339 time with a zone")
