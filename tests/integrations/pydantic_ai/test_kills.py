from tests.integrations.killing import check_nothing_recorded_ran_again, kills
from tests.integrations.pydantic_ai import billing


def test_a_process_killed_at_any_write_pays_once_and_gives_the_same_answer(tmp_path):
    outcomes = kills(billing, tmp_path)
    for kill in outcomes:
        assert kill["returned"] == "paid 17, paid 23"
        check_nothing_recorded_ran_again(kill, billing.CALLS)
