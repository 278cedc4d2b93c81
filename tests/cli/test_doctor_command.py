import json

KV = ("--blocks", "kv")


def test_json_and_strictness(command):
    report = json.loads(command("doctor", "--json").stdout)
    assert report["ok"]
    warnings = [each["check"] for each in report["findings"] if each["status"] != "ok"]
    assert warnings == ["durable"]
    assert not json.loads(command("doctor", *KV, "--json", "--strict", exit_code=1).stdout)["ok"]


def test_a_problem_comes_with_its_yaml(command):
    report = json.loads(
        command("doctor", *KV, "--json", "--namespaces", "kv=other", exit_code=1).stdout
    )
    (problem,) = [each for each in report["findings"] if each["status"] == "problem"]
    steps = {step["id"]: step for step in report["steps"]}
    assert "{block: kv, name: other," in steps[problem["fix"][0]]["yaml"]


def test_a_strict_failure_says_why(command):
    verdict = command("doctor", *KV, "--strict", exit_code=1).stdout.splitlines()[-1]
    assert "--strict needs every check to be ok: durable" in verdict


def test_two_keys_call_for_no_third(command, monkeypatch):
    monkeypatch.setenv("HIVED_MEMORY_SIGNING_KEY_FILE", "keeper.key")
    report = json.loads(command("doctor", "--json", exit_code=1).stdout)
    (finding,) = report["findings"]
    assert "HIVED_MEMORY_SIGNING_KEY and HIVED_MEMORY_SIGNING_KEY_FILE" in finding["detail"]
    assert report["steps"] == []
