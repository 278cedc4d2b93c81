"""Where a server is, and how to reach it."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple, Self

from hived_memory.errors import ConfigError

_FORMS = (
    "write host:port or grpc://host:port, grpcs://host:port for TLS, unix:///path/to.sock, "
    "http(s)://host:port for the HTTP gateway, or sqlite:///agent.db for a file"
)
_PATHS = {"unix": "unix:", "sqlite": "sqlite:///"}
"""What comes before the path, in the schemes that have one."""
_PEM = re.compile(rb"(?!\xef\xbb\xbf).*?-----BEGIN ", re.DOTALL)  # Not after a BOM.
_ADDRESS = re.compile(
    r"(?P<host>\[[0-9a-fA-F:.]+\]|(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<path>(?:/[\w.~-]+)*)/*"
)


class TLS(NamedTuple):
    """PEM files for a `grpcs://` or `https://` endpoint."""

    ca_file: str | Path | None = None
    """The authority that signed the server's certificate. By default, the public ones."""
    cert_file: str | Path | None = None
    """With `key_file`, this client's own certificate, for mTLS."""
    key_file: str | Path | None = None

    @classmethod
    def from_environment(cls) -> Self:
        names = (f"HIVED_MEMORY_TLS_{field.upper()}" for field in cls._fields)
        return cls(*(os.environ.get(name) or None for name in names))


class Endpoint(NamedTuple):
    """An endpoint string, understood."""

    scheme: Literal["grpc", "grpcs", "unix", "http", "https", "sqlite"]
    address: str
    """host:port, with the gateway's path if it has one; or a socket's or a file's path."""
    is_local: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        if not isinstance(text, str) or not (text := text.strip()):
            raise ConfigError(f"the endpoint is empty; {_FORMS}")
        if text.lower().startswith("unix:"):
            path = text[len("unix:") :].removeprefix("//").rstrip("/")
            if not path or not path.isprintable():
                raise ConfigError(f"the endpoint names no socket; {_FORMS}")
            return cls("unix", path, is_local=True)
        if text.lower().startswith("sqlite:/"):
            if not text[len("sqlite:") :].startswith("///"):
                raise ConfigError(
                    "a file's endpoint is sqlite:///agent.db, or sqlite:////data/agent.db for an "
                    "absolute path"
                )
            return cls.of_file(text[len("sqlite:///") :])
        if "@" in text or len(text) > 300:  # It may hold a password or be a token, so is not shown.
            raise ConfigError(f"the endpoint holds credentials or is far too long; {_FORMS}")

        scheme, separator, rest = text.partition("://")
        scheme, rest = (scheme.lower(), rest) if separator else ("grpc", text)
        match = _ADDRESS.fullmatch(rest)
        if scheme not in ("grpc", "grpcs", "http", "https"):
            problem = "has an unknown scheme"
        elif not match:
            problem = "is not a host and a port (an IPv6 address goes in brackets)"
        elif match["port"] and not 0 < int(match["port"]) < 65536:
            problem = "has a port outside 1 to 65535"
        elif scheme.startswith("grpc") and not match["port"]:
            problem = "has no port (mindD's is 7777)"
        elif scheme.startswith("grpc") and match["path"]:
            problem = "has a path, which gRPC cannot use"
        else:
            return cls(scheme, rest.rstrip("/"), _is_loopback(match["host"]))  # type: ignore[arg-type]
        raise ConfigError(f"the endpoint {text!r} {problem}; {_FORMS}")

    @classmethod
    def of_file(cls, path: str | os.PathLike[str]) -> Self:
        """Only a leading `~` is special. It is made absolute, so a later chdir changes nothing."""
        name = os.fspath(path) if isinstance(path, str | os.PathLike) else None
        if not isinstance(name, str) or name in ("", ":memory:") or "\0" in name:
            raise ConfigError(f"{path!r:.80} is no file to keep memory in; name one like agent.db")
        if name != name.rstrip() or name.endswith("/"):
            raise ConfigError(f"the data file {name!r} ends in a space or a slash; remove that")
        absolute = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - Path's refuses ~x.db
        return cls("sqlite", str(absolute), is_local=True)

    @property
    def is_file(self) -> bool:
        return self.scheme == "sqlite"

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def span_attributes(self) -> dict[str, str | int]:
        match = _ADDRESS.fullmatch(self.address) if self.scheme not in _PATHS else None
        if not match:
            return {"server.address": self.address}
        port = int(match["port"] or (443 if self.scheme == "https" else 80))
        return {"server.address": match["host"].strip("[]"), "server.port": port}

    def tls(self, given: TLS | None) -> TLS | None:
        """The TLS settings to connect with, or None for plain text."""
        if self.scheme not in ("grpcs", "https"):
            if given:
                raise ConfigError(f"{self} is plain text, so TLS needs grpcs:// or https://")
            return None
        tls = given or TLS.from_environment()
        if bool(tls.cert_file) != bool(tls.key_file):
            raise ConfigError("a TLS client certificate needs both cert_file and key_file")
        for field, path in tls._asdict().items():
            if path and not os.access(path, os.R_OK):
                raise ConfigError(f"cannot read the TLS {field}; check its path and permissions")
            if path and Path(path).is_file() and not _PEM.match(Path(path).read_bytes()):
                raise ConfigError(
                    f"the TLS {field} is not plain PEM, the only form that TLS libraries read; "
                    "save it as ASCII, not as UTF-16, UTF-8 with a BOM, or DER"
                )
        return tls

    def __str__(self) -> str:
        return _PATHS.get(self.scheme, f"{self.scheme}://") + self.address


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
