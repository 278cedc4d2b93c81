"""Granting against bare signing, and imports against those that cannot be avoided."""

import asyncio
import compileall
import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import hived_memory
from benchmarks.harness import COMMAND, race, report
from hived_memory import Issuer, Run
from hived_memory.tokens import SigningKey

FLOOR = "import grpc, google.protobuf.descriptor_pool, google.protobuf.message_factory, msgspec"


def import_seconds(statement: str) -> float:
    program = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


async def compare() -> None:
    key = SigningKey.generate().secret_hex
    issuer = Issuer(endpoint="127.0.0.1:7777", signing_key=key)
    run = Run("acme", "researcher", "0b8f3c1e-5d2a-4c7b-9e6f-1a2b3c4d5e6f", session="chat-7")
    grant = partial(issuer.grant, run, shared={"colony/knowledge": "read", "session": "write"})
    sign = partial(Ed25519PrivateKey.generate().sign, grant().token.encode()[:900])
    report("Issuer.grant, against Ed25519 signing", *await race(5000, grant, sign), at_most=3)

    statements = "from hived_memory import RunMemory", FLOOR
    rounds = [[import_seconds(statement) for statement in statements] for _ in range(11)]
    ours, floor = map(statistics.median, zip(*rounds, strict=True))
    report("importing RunMemory, against grpc and the codecs", ours, floor, at_most=1.5)

    settings = {"HIVED_MEMORY_ENDPOINT": "127.0.0.1:7777", "HIVED_MEMORY_SIGNING_KEY": key}
    start = partial(subprocess.run, env=os.environ | settings, capture_output=True, check=True)
    for words in (["--help"], ["grant", "--colony=acme", "--agent=a", "--uid=u", "--attempt=1"]):
        bare = partial(start, [sys.executable, "-c", "import click"])
        times = await race(9, partial(start, [*COMMAND, *words]), bare)
        report(f"cli: {words[0]}, against Python with click", *times)


def main() -> None:
    compileall.compile_dir(Path(hived_memory.__file__).parent, quiet=1)  # As installing it does.
    asyncio.run(compare())
