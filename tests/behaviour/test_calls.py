from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from hived_memory import CallInDoubtError, Event, InvalidInputError, StaleAttemptError, UsageError


@dataclass
class Receipt:
    amount: Decimal
    at: datetime


RECEIPT = Receipt(Decimal("9.90"), datetime(2026, 1, 2, tzinfo=UTC))


def never():
    raise AssertionError("a recorded call ran again")


@pytest.fixture
def attempt(hive, open_memory):
    """Opens and resumes the next attempt of one Run."""
    run, opened = hive.run(), []

    def start(**options):
        opened.append(open_memory(hive.grant(run, attempt=len(opened) + 1), **options))
        opened[-1].resume()
        return opened[-1]

    return start


def test_a_recorded_call_is_replayed_by_name_until_its_step_ends(attempt):
    def pay(amount, *, key) -> Receipt:
        return RECEIPT if (amount, key) == (990, "k") else never()

    first = attempt()
    assert first.call("pay", pay, 990, key="k") == RECEIPT
    assert first.call("ask", lambda: (1, b"x")) == (1, b"x")
    with pytest.raises(UsageError, match="in use in this step") as reused:
        first.call("ask", never)
    assert (reused.value.key, reused.value.run, reused.value.step) == ("ask", first.run.uid, 0)

    second = attempt()
    with pytest.raises(StaleAttemptError):
        first.commit("late")
    with pytest.raises(StaleAttemptError):
        first.call("new", never)
    assert second.call("ask", never) == (1, b"x")
    assert second.call("pay", pay, 0, key="other") == RECEIPT
    second.commit("paid")
    assert second.call("ask", lambda: "again") == "again"

    second.flush()
    entries = second.transcript.read()
    assert [(e.type, e.id, e.step) for e in entries] == [
        ("hived.call", "pay", 0),
        ("hived.call", "ask", 0),
        ("hived.call", "ask", 1),
    ]
    assert entries[0].payload == vars(RECEIPT)
    assert all(0 <= entry.duration < 60 for entry in entries)
    with pytest.raises(InvalidInputError, match="only call"):
        second.transcript.append(Event("hived.call", "forged", id="pay"))


def test_an_exception_is_no_result_but_leaves_a_call_at_most_once_in_doubt(attempt):
    first = attempt()
    for call, key in ((first.call, "read"), (first.call_at_most_once, "mail")):
        with pytest.raises(ZeroDivisionError):
            call(key, divmod, 1, 0)
    assert first.call("read", divmod, 7, 2) == (3, 1)
    for memory in (first, second := attempt()):
        with pytest.raises(CallInDoubtError, match="same key"):
            memory.call_at_most_once("mail", never)
    assert second.call("mail", lambda: "in the outbox") == "in the outbox"
    assert attempt().call_at_most_once("mail", never) == "in the outbox"


def test_an_idempotency_key_is_the_same_only_in_another_attempt(attempt, hive, open_memory):
    first = attempt()
    keys = [first.idempotency_key("pay"), first.idempotency_key("refund")]
    second = attempt()
    assert second.idempotency_key("pay") == keys[0]
    second.commit("on")
    for journal in (second, second.journal("side"), open_memory(hive.grant())):
        journal.resume()
        keys.append(journal.idempotency_key("pay"))
    second.journal("side").delete()
    second.journal("side").resume()
    assert len({*keys, second.journal("side").idempotency_key("pay")}) == 6
