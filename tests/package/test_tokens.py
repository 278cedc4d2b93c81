import base64
import json

import pyseto
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from hived_memory import ConfigError, Grant, TokenError
from hived_memory.tokens import SigningKey, Verifier

SEED = bytes(range(32))
KEY = SigningKey(SEED)
PEM = Ed25519PrivateKey.from_private_bytes(SEED).private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)
PASERK = pyseto.Key.new(4, "public", PEM).to_paserk()
VERIFIER = Verifier([SigningKey.generate().public_hex, KEY.public_hex])
TOKEN = KEY.mint({"tenant": "acme"}, issuer="hived-keeper", now=1000, ttl=60)


@pytest.mark.parametrize(
    "text", [KEY.secret_hex, KEY.secret_hex.upper(), SEED.hex(), PEM.decode(), PASERK]
)
def test_every_form_is_the_same_key(text, tmp_path):
    path = tmp_path / "key"
    path.write_text(f"\ufeff \n{text}\n\n", newline="\r\n")
    keys = SigningKey.parse(text), SigningKey.parse(text + "\n"), SigningKey.from_file(path)
    assert {key.public_hex for key in (*keys, SigningKey.parse(SEED))} == {KEY.public_hex}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SEED.hex() + "00" * 32, "public half"),
        (
            "k4.secret." + base64.urlsafe_b64encode(SEED + bytes(32)).decode().rstrip("="),
            "public half",
        ),
        (KEY.secret_hex[:-2], "keygen"),
        ("a passphrase of 32 characters ..", "keygen"),
        (PEM.decode().replace("MC4", "XXX"), "keygen"),
        ("", "keygen"),
    ],
    ids=range(6),
)
def test_a_bad_key_is_refused_without_being_shown(text, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        SigningKey.parse(text)
    assert SEED.hex()[:16] not in str(refusal.value)


def test_a_token_is_valid_until_its_expiry_and_names_its_key():
    claims, expires_at = VERIFIER.verify(TOKEN, now=1059.9)
    assert (claims["tenant"], claims["exp"], expires_at) == ("acme", "1970-01-01T00:17:40Z", 1060)
    assert json.loads(base64.urlsafe_b64decode(TOKEN.split(".")[3] + "==")) == {"kid": KEY.id}
    with pytest.raises(TokenError, match="has expired"):
        VERIFIER.verify(TOKEN, now=1060)


@pytest.mark.parametrize(
    "claims", [{}, {"exp": 2**40}, {"exp": "2999-01-01T00:00:00"}, {"exp": None}]
)
def test_a_token_without_a_proper_expiry_is_refused(claims):
    with pytest.raises(TokenError, match="exp"):
        VERIFIER.verify(KEY.sign(claims), now=0)


@given(st.integers(0, len(TOKEN) - 1), st.text(max_size=2))
def test_any_change_to_a_token_is_refused(at, text):
    changed = TOKEN[:at] + text + TOKEN[at + 1 :]
    if changed != TOKEN:
        with pytest.raises(TokenError):
            VERIFIER.verify(changed, now=1000)
    with pytest.raises(TokenError):  # None of these is a Run's.
        Grant("localhost:7777", changed).run  # noqa: B018


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["{}\r\n", 'secret_key_hex: "{}"\r\npublic_key_hex: "ab"\r\n'])
def test_a_key_file_as_windows_saves_it(tmp_path, encoding, form):
    key = SigningKey.generate()
    (tmp_path / "key").write_bytes(form.format(key.secret_hex).encode(encoding))
    assert SigningKey.from_file(tmp_path / "key").public_hex == key.public_hex
