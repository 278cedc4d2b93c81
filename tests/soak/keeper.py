"""A Keeper: it keeps the planned number of Runs going in the Cells, and their tokens fresh."""

import asyncio
import random
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache

import msgspec

from hived_memory import Run
from tests.soak import ledger
from tests.soak.drone import Heartbeat, Start
from tests.soak.plan import COLONIES, IN_FILE
from tests.soak.processes import Child


class Cell(Child):
    def __init__(self, number, folder, plan):
        self._style = ("threads", "asyncio")[number % 2]
        self._program = plan.program("tests.soak.cell")
        super().__init__(f"cell-{number}-{self._style}", folder)

    def arguments(self):
        return *self._program, self._style, self.log.with_suffix(".ledger")

    def order(self, order):
        if self.process:
            self.process.stdin.write(msgspec.json.encode(order) + b"\n")


@dataclass(eq=False)
class Job:
    """A Run, across its attempts."""

    run: Run
    """At its latest attempt."""
    home: Cell
    steps: int
    ref: str = ""
    is_over: bool = False
    is_starved: bool = False
    """Its attempts get no new tokens."""
    records: list = field(default_factory=list)


@dataclass(eq=False)
class Attempt:
    job: Job
    run: Run
    cell: Cell
    endpoint: str
    heartbeat_due: float = 0
    records: list = field(default_factory=list)

    @property
    def name(self):
        return f"{self.run.uid}/{self.run.attempt}"

    def has(self, kind, since=0):
        return [each for each in self.records if isinstance(each, kind) and each.time > since]


class Keeper:
    def __init__(self, plan, folder, servers):
        self.cells = [Cell(number, folder, plan) for number in range(plan.cells)]
        self.jobs = []
        self.live = {}
        """The attempts that have neither ended nor been killed, stale ones too."""
        self.is_finishing = False
        self._plan, self._servers = plan, servers
        self._random = random.Random(f"{plan.seed}/keeper")
        self._ledgers = ledger.LedgerReader(folder)
        self._attempts = {}
        self._issuer = lru_cache(len(servers.guards) + 1)(servers.issuer)

    async def start(self):
        for number in range(self._plan.runs):
            self._start_job(self.cells[number % len(self.cells)])
            await asyncio.sleep(3 * self._plan.pace / self._plan.runs)  # A start costs many steps.

    async def serve(self):
        while True:
            for record in self._ledgers.news():
                self._note(record)
            now = time.monotonic()
            self._heartbeat([each for each in self.live.values() if each.heartbeat_due < now])
            await asyncio.sleep(0.05)

    def open_jobs(self):
        return [job for job in self.jobs if not job.is_over]

    def attempts_in(self, cell):
        return [each for each in self.live.values() if each.cell is cell]

    def has_usual_load(self, child):
        """A Cell has not, while it stands in for a frozen one or its own Runs are away."""
        share = self._plan.runs / len(self.cells)
        return (
            child not in self.cells or abs(len(self.attempts_in(child)) - share) <= share / 10 + 1
        )

    def start_attempt(self, job, cell=None):
        """The next one. Nobody tells the one before, which has to run into the fence."""
        plan = self._plan
        job.run = run = replace(job.run, attempt=job.run.attempt + 1)
        load = Counter(each.endpoint for each in self.live.values())
        endpoint = min(
            (guard.proxy.endpoint for guard in self._servers.guards), key=load.__getitem__
        )
        endpoint = self._servers.file if run.colony == IN_FILE else endpoint
        attempt = Attempt(job, run, cell or job.home, endpoint)
        self._attempts[run.uid, run.attempt] = self.live[attempt.name] = attempt
        bootstrap = self._grant(attempt).to_bootstrap() | {"checkpointRef": job.ref}
        attempt.cell.order(Start(attempt.name, bootstrap, job.steps, plan.pace, plan.timeout))
        return attempt

    async def kill_and_restart(self, cell):
        await cell.kill()
        await cell.start()
        lost = self.attempts_in(cell)
        for attempt in lost:
            del self.live[attempt.name]
            if attempt.run == attempt.job.run:
                self.start_attempt(attempt.job)
        return lost

    def heartbeat_everyone(self):
        self._heartbeat(self.live.values())

    def _start_job(self, home):
        uid = str(uuid.UUID(int=self._random.getrandbits(128), version=4))
        colony = IN_FILE if len(self.jobs) % 5 == 4 else self._random.choice(COLONIES)
        agent = self._random.choice(["reader", "coder"])
        session = f"chat-{self._random.randrange(self._plan.runs // 16 + 1)}"
        run = Run(colony, agent, uid, 0, session=session)
        self.jobs.append(job := Job(run, home, steps=self._random.randint(10, 120)))
        self.start_attempt(job)
        if self._random.random() < 0.2:  # Two attempts race to create the head.
            self.start_attempt(job)

    def _note(self, record):
        attempt = self._attempts[record.uid, record.attempt]
        job = attempt.job
        attempt.records.append(record)
        job.records.append(record)
        if isinstance(record, ledger.Acknowledged):
            job.ref = record.ref or job.ref
        if isinstance(record, ledger.Ended):
            self.live.pop(attempt.name, None)
            if attempt.run == job.run and not job.is_over:
                job.is_over = True
                if not self.is_finishing:
                    self._start_job(job.home)

    def _heartbeat(self, attempts):
        with_secrets = [job.run for job in self.jobs if job.ref] if attempts else []
        for attempt in attempts:
            if attempt.job.is_starved:
                continue
            run, token = attempt.run, self._grant(attempt).token
            siblings = [r.uid for r in with_secrets if r.colony == run.colony and r.uid != run.uid]
            sibling = random.choice(siblings) if siblings and run.colony != IN_FILE else None
            attempt.cell.order(Heartbeat(attempt.name, token, sibling, self.is_finishing))
            attempt.heartbeat_due = time.monotonic() + self._plan.token_ttl / (
                3 if siblings else 12
            )

    def _grant(self, attempt):
        issuer = self._issuer(attempt.endpoint, self._plan.token_ttl, self._servers.keeper_key)
        return issuer.grant(attempt.run, shared={"session": "write"})
