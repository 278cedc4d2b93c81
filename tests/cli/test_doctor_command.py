import json


def test_json_and_strictness(command):
    report = json.loads(command("doctor", "--json").stdout)
    assert report["ok"]
    warnings = [each["check"] for each in report["findings"] if each["status"] != "ok"]
    assert warnings == ["durable"]
    assert not json.loads(command("doctor", "--json", "--strict", exit_code=1).stdout)["ok"]


def test_a_problem_comes_with_its_yaml(command):
    report = json.loads(command("doctor", "--json", "--namespaces", "kv=other", exit_code=1).stdout)
    (problem,) = [each for each in report["findings"] if each["status"] == "problem"]
    steps = {step["id"]: step for step in report["steps"]}
    assert "{block: kv, name: other," in steps[problem["fix"][0]]["yaml"]
