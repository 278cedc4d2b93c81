"""A model and a Keeper for the example Drone, so that it runs with nothing else installed."""

import secrets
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
        {"id": secrets.token_hex(4), "name": "pay", "arguments": {"invoice": invoice}}
        for invoice in invoices[len(receipts) :][:1]
    ]
    return {"role": "assistant", "content": "" if calls else ", ".join(receipts), "calls": calls}


class LocalKeeper:
    """One Run's Keeper, which outlives the Run's attempts."""

    def __init__(self, hive: Hive, bootstrap: dict[str, Any]) -> None:
        self.hive = hive
        self.paid: list[int] = []
        self.signals: list[str] = []
        self._results: dict[tuple[int, str], str] = {}
        self.start_attempt(bootstrap)

    def start_attempt(self, bootstrap: dict[str, Any]) -> None:
        self.run = Grant(self.hive.endpoint, bootstrap["memoryToken"]).run

    def heartbeat(self, step: int, checkpoint_ref: str) -> dict[str, Any]:
        return self.hive.heartbeat(self.run, signals=self.signals)

    def call_tool(self, step: int, call_id: str, name: str, arguments: dict[str, Any]) -> str:
        if (step, call_id) not in self._results:
            self.paid.append(arguments["invoice"])
            self._results[step, call_id] = f"paid {arguments['invoice']}"
        return self._results[step, call_id]
