"""A Drone that counts the words of Python's language reference, one topic a step.

It talks to its Keeper in JSON lines: a BootstrapResponse first, then a reply to each report.
"""

import json
import re
import sys
from collections import Counter
from pydoc_data.topics import topics

from hived_memory import Event, RunMemory

TOPICS = ("assignment", "class", "exceptions", "for", "function", "import", "try", "with")


def words_of(topic: str) -> Counter[str]:
    return Counter(re.findall(r"[a-z]{4,}", topics[topic].lower()))


def report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)
    sys.stdin.readline()


def main() -> None:
    with RunMemory.from_bootstrap(sys.stdin.readline()) as memory:
        resumed = memory.resume()
        counts = Counter(resumed.state or {})
        is_begun = bool(resumed.events)
        report(did="resume", step=resumed.step, words=counts.total(), begun=is_begun)

        for step, topic in enumerate(TOPICS[resumed.step :], resumed.step + 1):
            if not is_begun:
                memory.transcript.append(Event("reading", {"topic": topic}))
            is_begun = False
            counts += words_of(topic)
            report(did="work", step=step, topic=topic)
            ref = memory.commit(dict(counts), [Event("counted", {"topic": topic})])
            report(did="commit", step=step, topic=topic, words=counts.total(), ref=ref)


if __name__ == "__main__":
    main()
