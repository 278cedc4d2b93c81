"""The faults. Lanes run side by side, so faults overlap; within a lane they take turns.

Each fault returns whether it was seen to bite. One that never has is tried until it does.
"""

import asyncio
import random
import signal
import time
from collections import Counter

from grpc import StatusCode

from hived_memory import HivedMemoryError, Operator, rpcs
from tests.soak import proxy
from tests.soak.checker import Violation
from tests.soak.ledger import Acknowledged, Failed, Resumed, Returned, Sent
from tests.soak.plan import IN_FILE
from tests.soak.processes import until

_FENCED_WITHIN = 2


class Chaos:
    def __init__(self, plan, servers, keeper):
        self._plan, self._servers, self._keeper = plan, servers, keeper
        lanes = (
            (self.kill_cell, self.freeze_cell),
            (self.replace_running_attempts,),
            (self.write_as_a_replaced_attempt,),
            (self.revoke_an_attempt,),
            (self.silence_connections,),
            (self.kill_guard, self.kill_stub, self.rotate_keeper_key, self.rotate_guard_key),
            (self.cut_drones_off, self.cut_guard_off, self.add_latency),
            (self.expire_tokens,),
        )
        self._lanes = [
            [fault for fault in lane if not plan.only or fault.__name__ in plan.only]
            for lane in lanes
        ]
        self.bites = Counter({fault.__name__: 0 for lane in self._lanes for fault in lane})
        self.violations = []
        self.long_lived = [servers.stub, servers.guards[0], *keeper.cells[:2]]
        """Spared from SIGKILL in the second half, so that growth has time to show."""

    async def run(self):
        self._ends_at = time.monotonic() + self._plan.seconds
        async with asyncio.TaskGroup() as lanes:
            for number, faults in enumerate(self._lanes):
                lanes.create_task(self._lane(faults, random.Random(f"{self._plan.seed}/{number}")))

    async def go_on_until(self, is_enough):
        """Replacing attempts brings about all that a Run does not do by itself, given time."""
        dice, gives_up_at = random.Random(self._plan.seed), time.monotonic() + self._plan.patience
        while not is_enough() and time.monotonic() < gives_up_at:
            await self.replace_running_attempts(dice)
            await asyncio.sleep(self._plan.pace * 3)

    async def _lane(self, faults, seeded):
        async def strike(fault):
            dice = random.Random(seeded.random())  # Its own, so the lane's order stays fixed.
            await asyncio.sleep(dice.uniform(0, 2) * self._plan.lull)
            has_bitten = await fault(dice)
            self.bites[fault.__name__] += has_bitten

        while faults and time.monotonic() < self._ends_at:
            for fault in seeded.sample(faults, len(faults)):
                if time.monotonic() < self._ends_at:
                    await strike(fault)
        for fault in faults:
            gives_up_at = time.monotonic() + self._plan.patience
            while not self.bites[fault.__name__] and time.monotonic() < gives_up_at:
                await strike(fault)

    async def kill_cell(self, dice):
        cell = dice.choice(self._mortal(self._keeper.cells))
        lost = await self._keeper.kill_and_restart(cell)
        await self._until_resumed(self._keeper.attempts_in(cell))
        return any(attempt.has(Acknowledged) for attempt in lost)

    async def freeze_cell(self, dice):
        """Its Runs move elsewhere, and it wakes up believing that they are still its own."""
        keeper = self._keeper
        cell, *others = dice.sample(keeper.cells, len(keeper.cells))
        cell.process.send_signal(signal.SIGSTOP)
        frozen = [each for each in keeper.attempts_in(cell) if each.run == each.job.run]
        successors = [keeper.start_attempt(each.job, dice.choice(others)) for each in frozen]
        # If it froze in the middle of a write to the file, that stays locked until it wakes.
        await self._until_resumed([each for each in successors if each.run.colony != IN_FILE])
        await asyncio.sleep(dice.random() * self._plan.pace)
        woken_at = time.monotonic()
        cell.process.send_signal(signal.SIGCONT)

        def has_committed(attempt):
            sent = attempt.has(Sent, woken_at)
            return sent and attempt.has(Acknowledged, sent[0].time)

        await self._until_each(frozen, has_committed, "the woken Drones have ended or committed")
        # Home again, so that a Cell's load stays level and its growth can be judged.
        await self._until_resumed(
            [keeper.start_attempt(e.job) for e in frozen if not e.job.is_over]
        )
        return any(attempt.has(Sent, woken_at) for attempt in frozen)

    async def replace_running_attempts(self, dice):
        successors = [self._keeper.start_attempt(job) for job in self._some_jobs(dice)]
        await self._until_each(successors, lambda each: each.has(Returned), "new attempts call")
        return any(map(_has_replayed, successors))

    async def write_as_a_replaced_attempt(self, dice):
        """Straight on the wire, as a Cell would that ignores its errors."""
        if not (job := self._a_guarded_job(dice)):
            return False
        replaced, successor = job.run, self._keeper.start_attempt(job)
        await self._until_resumed([successor])
        if not successor.has(Resumed):
            return False
        return await self._try_late(replaced, rpcs.KV_PUT, "late write", value=b"late")

    async def revoke_an_attempt(self, dice):
        if not (job := self._a_guarded_job(dice)):
            return False
        run = job.run
        self._keeper.start_attempt(job)
        operator = Operator(self._issuer(dice.choice(self._servers.guards)), timeout=2)
        try:
            await asyncio.to_thread(operator.revoke, run.colony, run.uid, attempt=run.attempt)
        except HivedMemoryError:  # Another fault got in the way.
            return False
        return await self._try_late(run, rpcs.KV_GET, "read after revoke")

    async def silence_connections(self, dice):
        """They stay open and carry nothing, until whoever made them gives them up."""
        server = dice.choice(self._servers.all)
        links = dice.sample(server.proxy.links, -(-len(server.proxy.links) // 10))
        for link in links:
            link.is_silent = True
        await until(
            lambda: not set(links) & set(server.proxy.links),
            f"the silent connections to {server.name} are given up",
            self._plan.patience,
        )
        return any(link.lost_replies for link in links)

    async def add_latency(self, dice):
        links = [*dice.choice(self._servers.all).proxy.links]
        for link in links:
            link.delay = dice.uniform(0.005, 0.04)
        await asyncio.sleep(self._plan.lull * 2 + 0.2)
        for link in links:
            link.delay = 0
        return any(link.was_delayed for link in links)

    async def kill_guard(self, dice):
        return await self._kill_server(self._servers.guards, dice)

    async def kill_stub(self, dice):
        return await self._kill_server([self._servers.stub], dice)

    async def rotate_keeper_key(self, _):
        await self._servers.rotate_keeper_key(self._keeper.heartbeat_everyone)
        return True  # It has seen the new key accepted and the old one refused.

    async def rotate_guard_key(self, _):
        await self._servers.rotate_guard_key()
        return True

    async def cut_drones_off(self, dice):
        links = [link for guard in self._servers.guards for link in guard.proxy.links]
        return await proxy.cut(dice.sample(links, len(links) // 3), dice.uniform(0.1, 0.5)) > 0

    async def cut_guard_off(self, dice):
        links = self._servers.stub.proxy.links
        return await proxy.cut(dice.sample(links, min(len(links), 1)), dice.uniform(0.1, 0.3)) > 0

    async def expire_tokens(self, dice):
        jobs, started = self._some_jobs(dice), time.monotonic()

        def has_met_expiry(job):
            failures = (r for r in job.records if isinstance(r, Failed) and r.time > started)
            return any(
                each.error == "TokenError" and "expired" in each.message for each in failures
            )

        for job in jobs:
            job.is_starved = True
        await until(
            lambda: any(map(has_met_expiry, jobs)) or all(job.is_over for job in jobs),
            "a Drone is refused for its expired token",
            self._plan.patience,
        )
        await asyncio.sleep(self._plan.pace)
        for job in jobs:
            job.is_starved = False
        return any(map(has_met_expiry, jobs))

    async def _kill_server(self, servers, dice):
        if not (mortal := self._mortal(servers)):
            return False
        server = dice.choice(mortal)
        await server.kill()
        await server.start()
        await self._servers.until_guards_serve()
        return True

    async def _try_late(self, run, rpc, kind, **fields):
        """With a fresh token of that attempt, at each guard. Says whether any gave an answer."""
        await asyncio.sleep(_FENCED_WITHIN)
        key = f"run/{run.uid}/kv/late"
        statuses = {
            await guard.status_of(self._issuer(guard).grant(run).token, rpc, key=key, **fields)
            for guard in self._servers.guards
        }
        if StatusCode.OK in statuses:
            self.violations.append(Violation(kind, f"by {run.uid}/{run.attempt}"))
        return bool(statuses & {StatusCode.OK, StatusCode.PERMISSION_DENIED})

    def _issuer(self, guard):
        return self._servers.issuer(guard.proxy.endpoint, 60)

    def _a_guarded_job(self, dice):
        jobs = [job for job in self._keeper.open_jobs() if job.ref and job.run.colony != IN_FILE]
        return dice.choice(jobs) if jobs else None

    def _mortal(self, children):
        is_late = time.monotonic() > self._ends_at - self._plan.seconds / 2
        is_sparing = is_late and self._plan.is_long
        return [child for child in children if not (is_sparing and child in self.long_lived)]

    def _some_jobs(self, dice):
        jobs = self._keeper.open_jobs()
        return dice.sample(jobs, len(jobs) // 10 + 2)

    async def _until_resumed(self, attempts):
        await self._until_each(attempts, lambda each: each.has(Resumed), "new attempts resume")

    async def _until_each(self, attempts, condition, what):
        """But for those that are gone, or have no token to act with."""

        def is_settled(each):
            return each.name not in self._keeper.live or each.job.is_starved or condition(each)

        await until(lambda: all(map(is_settled, attempts)), what, self._plan.patience)


def _has_replayed(attempt):
    calls = Counter((r.step, r.key) for r in attempt.job.records if isinstance(r, Returned))
    return any(calls[each.step, each.key] > 1 for each in attempt.has(Returned))
