"""A model, a bank and a Keeper for the example Drone, so that it runs with nothing installed."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

from hived_memory import Grant
from hived_memory.testing import Hive

TASK = "Pay the invoices 17 and 23."


def scripted_model(messages: list[dict[str, Any]]) -> dict[str, Any]:
    """Pays one invoice a turn. Like a real model, it never gives the same call id twice."""
    invoices = [
        int(word.strip(".")) for word in messages[0]["content"].split() if word[0].isdigit()
    ]
    receipts = [message["content"] for message in messages if message["role"] == "tool"]
    calls = [
        {"id": secrets.token_hex(4), "invoice": each} for each in invoices[len(receipts) :][:1]
    ]
    return {"role": "assistant", "content": "" if calls else ", ".join(receipts), "calls": calls}


class Bank:
    """Like a real payment service, it makes one payment for each idempotency key."""

    def __init__(self) -> None:
        self.payments: dict[str, int] = {}

    def pay(self, invoice: int, idempotency_key: str) -> str:
        return f"paid {self.payments.setdefault(idempotency_key, invoice)}"


def heartbeat_of(
    hive: Hive, bootstrap: dict[str, Any], signals: Sequence[str] = ()
) -> Callable[[int, str], dict[str, Any]]:
    run = Grant(hive.endpoint, bootstrap["memoryToken"]).run
    return lambda step, checkpoint_ref: hive.heartbeat(run, signals=signals)
