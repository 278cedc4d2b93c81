from tests.integrations.killing import check_nothing_recorded_ran_again, kills
from tests.integrations.pydantic_ai import billing


def test_a_process_killed_at_any_write_pays_once_and_gives_the_same_answer(data_file):
    outcomes = kills(billing, data_file.parent)
    for kill in outcomes:
        assert kill["returned"] == "paid 17, paid 23"
        check_nothing_recorded_ran_again(kill, billing.CALLS)
