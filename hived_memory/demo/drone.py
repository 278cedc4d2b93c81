"""A Drone that pays invoices, one a step.

It talks to its Keeper in JSON lines: a BootstrapResponse first, then a reply to each report. The
Keeper is also the bank, and makes every payment that it is asked for.
"""

import json
import sys
from dataclasses import dataclass, field
from decimal import Decimal

from hived_memory import Event, RunMemory

INVOICES = {
    "frames": Decimal("84.00"),
    "smoker": Decimal("39.50"),
    "queen": Decimal("45.00"),
    "extractor": Decimal("410.00"),
    "jars": Decimal("27.90"),
    "veil": Decimal("18.25"),
}


@dataclass
class Books:
    receipts: dict[str, int] = field(default_factory=dict)
    spent: Decimal = Decimal(0)


def report(**fields: object) -> str:
    print(json.dumps(fields, default=str), flush=True)
    return sys.stdin.readline()


def pay(invoice: str) -> int:
    """Returns the number of the bank's receipt."""
    return int(report(did="pay", invoice=invoice))


def main() -> None:
    with RunMemory.from_bootstrap(sys.stdin.readline()) as memory:
        resumed = memory.resume(Books)
        books = resumed.state or Books()
        report(did="resume", step=resumed.step, spent=books.spent)

        for step, invoice in enumerate([*INVOICES][resumed.step :], resumed.step + 1):
            receipt = memory.call("pay", pay, invoice)
            report(did="call", step=step, invoice=invoice, receipt=receipt)
            books.receipts[invoice] = receipt
            books.spent += INVOICES[invoice]
            ref = memory.commit(books, [Event("booked", invoice)])
            report(did="commit", ref=ref)


if __name__ == "__main__":
    main()
