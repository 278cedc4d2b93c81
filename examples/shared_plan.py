"""Two Runs share a plan under a lease, message each other, and search common knowledge."""

import json
from concurrent.futures import ThreadPoolExecutor

from hived_memory import Grant, RunMemory
from hived_memory.testing import Hive

HANDBOOK = (
    "Inspect the brood frames for eggs every ten days in spring.",
    "Harvest honey once four fifths of the cells are capped.",
    "Feed sugar syrup in autumn if the stores are light.",
)


def worker(grant: Grant, topic: str, colleague: str) -> str:
    with RunMemory(grant) as memory:
        advice = memory.shared("colony/handbook").knowledge.search(topic, top_k=1)[0]
        team = memory.shared("session")

        with team.lease("plan", ttl=10, wait=5):
            stored = team.kv.get("plan")
            plan = json.loads(stored.value) if stored else []
            team.kv.put("plan", json.dumps([*plan, advice.text]).encode())

        team.mailbox.send(colleague, f"I have added {topic} to the plan.")
        (message,) = team.mailbox.read(wait=10)
        assert message.author
        return f"{memory.run.agent} heard from {message.author.agent}: {message.payload}"


def main() -> None:
    with Hive() as hive:
        librarian = hive.grant(hive.run(agent="librarian"), shared={"colony/handbook": "write"})
        with RunMemory(librarian) as memory:
            memory.shared("colony/handbook").knowledge.add_many(HANDBOOK)

        runs = [hive.run(agent=agent, session="season") for agent in ("inspector", "harvester")]
        shared = {"session": "write", "colony/handbook": "read"}
        grants = [hive.grant(run, shared=shared) for run in runs]
        with ThreadPoolExecutor() as pool:
            colleagues = [run.uid for run in reversed(runs)]
            print(*pool.map(worker, grants, ["brood", "honey"], colleagues), sep="\n")

        with RunMemory(grants[0]) as memory:
            plan = memory.shared("session").kv.get("plan")
        assert plan and plan.author
        print(
            f"The plan, last changed by {plan.author.agent}:", *json.loads(plan.value), sep="\n- "
        )


if __name__ == "__main__":
    main()
