from examples import drone
from examples.stand_ins import TASK, LocalKeeper, scripted_model


def test_no_invoice_is_paid_twice_wherever_the_drone_is_killed(hive):
    keepers, answers = {}, {}

    def cell(bootstrap):
        uid = bootstrap["manifest"]["run"]["metadata"]["uid"]
        keeper = keepers.setdefault(uid, LocalKeeper(hive, bootstrap))
        keeper.start_attempt(bootstrap)
        answers[uid] = drone.run(bootstrap, TASK, scripted_model, keeper)

    for run in hive.kill_at_every_write(cell):
        assert (keepers[run.uid].paid, answers[run.uid]) == ([17, 23], "paid 17, paid 23")


def test_the_run_outlasts_its_tokens(hive):
    def slow_model(messages):
        hive.clock.advance(600)
        return scripted_model(messages)

    bootstrap = hive.bootstrap()
    assert drone.run(bootstrap, TASK, slow_model, LocalKeeper(hive, bootstrap))


def test_a_cancelled_run_stops_after_its_step(hive):
    bootstrap = hive.bootstrap()
    keeper = LocalKeeper(hive, bootstrap)
    keeper.signals.append("cancel")
    assert drone.run(bootstrap, TASK, scripted_model, keeper) is None
    assert keeper.paid == [17]
