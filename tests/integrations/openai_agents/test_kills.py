from tests.integrations.killing import check_nothing_recorded_ran_again, kills
from tests.integrations.openai_agents import billing

CALL, OUTPUT = "function_call", "function_call_output"
ITEMS = ["user", CALL, OUTPUT, CALL, CALL, OUTPUT, OUTPUT, "assistant"]


def test_a_process_killed_at_any_write_pays_once_and_adds_no_item_twice(data_file):
    outcomes = kills(billing, data_file.parent)
    for kill in outcomes:
        assert kill["returned"] == ("paid 17, paid 23", ITEMS), kill
        check_nothing_recorded_ran_again(kill, billing.CALLS)
