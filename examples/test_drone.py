from collections import defaultdict

from examples import drone
from examples.stand_ins import TASK, Bank, heartbeat_of, scripted_model


def test_no_invoice_is_paid_twice_wherever_the_drone_is_killed(hive):
    banks, answers = defaultdict(Bank), {}

    def cell(bootstrap):
        uid = bootstrap["manifest"]["run"]["metadata"]["uid"]
        heartbeat = heartbeat_of(hive, bootstrap)
        answers[uid] = drone.run(bootstrap, TASK, scripted_model, banks[uid].pay, heartbeat)

    for run in hive.kill_at_every_write(cell):
        assert [*banks[run.uid].payments.values()] == [17, 23]
        assert answers[run.uid] == "paid 17, paid 23"


def test_the_run_outlasts_its_tokens(hive):
    def slow_model(messages):
        hive.clock.advance(600)
        return scripted_model(messages)

    bootstrap = hive.bootstrap()
    assert drone.run(bootstrap, TASK, slow_model, Bank().pay, heartbeat_of(hive, bootstrap))


def test_a_cancelled_run_stops_after_its_step(hive):
    bootstrap, bank = hive.bootstrap(), Bank()
    cancel = heartbeat_of(hive, bootstrap, ["cancel"])
    assert drone.run(bootstrap, TASK, scripted_model, bank.pay, cancel) is None
    assert [*bank.payments.values()] == [17]
