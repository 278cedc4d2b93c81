import pytest
from hypothesis import given
from hypothesis import strategies as st

from hived_memory import TLS, ConfigError
from hived_memory.clients.endpoint import Endpoint


@pytest.mark.parametrize(
    ("text", "understood", "is_local"),
    [
        ("mind:7777", "grpc://mind:7777", False),
        (" GRPC://127.0.0.1:7777/\n", "grpc://127.0.0.1:7777", True),
        ("[::1]:7777", "grpc://[::1]:7777", True),
        ("grpcs://mind_1.example:443", "grpcs://mind_1.example:443", False),
        ("http://localhost:8080/", "http://localhost:8080", True),
        ("https://mind.example/memory/", "https://mind.example/memory", False),
        ("unix:///run/mind.sock", "unix:/run/mind.sock", True),
        ("unix:mind.sock\r\n", "unix:mind.sock", True),
    ],
)
def test_understood(text, understood, is_local):
    endpoint = Endpoint.parse(text)
    assert (str(endpoint), endpoint.is_local) == (understood, is_local)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n", "empty"),
        ("mind", "no port"),
        ("::1:7777", "brackets"),
        ("http://mind..svc", "not a host"),
        ("mind:77777", "1 to 65535"),
        ("tcp://mind:7777", "unknown scheme"),
        ("mind:7777/v1", "has a path"),
        ("unix://", "no socket"),
        ("https://user:hunter2@mind", "credentials"),
    ],
)
def test_refused_with_the_cause(text, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        Endpoint.parse(text)
    assert "hunter2" not in str(refusal.value)


@given(
    st.builds(
        str.__add__, st.sampled_from(["", "grpc://", "http://", "unix:"]), st.text("a1:/[].%\n é")
    )
)
def test_any_text_is_understood_for_good_or_refused(text):
    try:
        endpoint = Endpoint.parse(text)
    except ConfigError:
        return
    assert Endpoint.parse(str(endpoint)) == endpoint


def test_tls_settings_are_never_ignored(tmp_path):
    with pytest.raises(ConfigError, match="plain text"):
        Endpoint.parse("mind:7777").tls(TLS(tmp_path))
    with pytest.raises(ConfigError, match="both cert_file and key_file"):
        Endpoint.parse("grpcs://mind:7777").tls(TLS(cert_file=tmp_path))
    with pytest.raises(ConfigError, match="ca_file"):
        Endpoint.parse("https://mind").tls(TLS(tmp_path / "absent"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_pem_file_that_tls_would_not_read_is_named(tmp_path, encoding):
    (tmp_path / "ca.pem").write_text("-----BEGIN CERTIFICATE-----", encoding)
    with pytest.raises(ConfigError, match="ca_file is not plain PEM"):
        Endpoint.parse("grpcs://localhost:7777").tls(TLS(tmp_path / "ca.pem"))
