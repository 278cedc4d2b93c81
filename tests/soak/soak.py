"""One soak from start to verdict."""

import asyncio
from contextlib import AsyncExitStack, suppress

from tests.soak import audit, effort, resources
from tests.soak.chaos import Chaos
from tests.soak.checker import RunLedger, Violation, check_answers
from tests.soak.keeper import Keeper
from tests.soak.processes import StuckError, until
from tests.soak.servers import Servers


class Soak:
    def __init__(self, plan, folder):
        self._plan, self._folder = plan, folder
        self._servers = Servers(plan, folder)
        self._keeper = Keeper(plan, folder, self._servers)
        self._chaos = Chaos(plan, self._servers, self._keeper)
        self._children = [*self._servers.all, *self._keeper.cells]
        self._gauges = resources.Gauges(self._children, folder / "resources.txt")
        self._report = audit.Report()

    async def run(self):
        """The report. However this ends, no process is left."""
        plan, report = self._plan, self._report
        async with AsyncExitStack() as running:
            for server in self._servers.all:
                await running.enter_async_context(server.proxy)
            for child in self._children:
                running.push_async_callback(child.kill)
            limit = plan.seconds * 1.5 + plan.patience * 3
            try:
                async with asyncio.timeout(limit), asyncio.TaskGroup() as tasks:
                    background = [*map(tasks.create_task, [self._keeper.serve(), self._watch()])]
                    await self._work(tasks)
                    await self._come_to_rest()
                    await audit.audit_storage(plan, self._ledgers(), self._servers, report)
                    for task in background:
                        task.cancel()
            except* StuckError as stuck:
                report.violations.append(Violation("stuck", _first_of(stuck)))
            except* TimeoutError:
                report.violations.append(Violation("stuck", f"not done after {limit:.0f} s"))
        report.violations += self._chaos.violations
        for ledger in self._ledgers():
            report.violations += check_answers(ledger)
        report.figures.update(effort.count(self._ledgers()))
        report.figures.update(self._chaos.bites)
        report.violations += self._shortfalls()
        audit.audit_logs(self._folder, report)
        return report

    async def _work(self, tasks):
        keeper, patience = self._keeper, self._plan.patience
        await asyncio.gather(self._servers.start(), *(cell.start() for cell in keeper.cells))
        await keeper.start()
        first = list(keeper.jobs)
        await until(lambda: all(j.ref or j.is_over for j in first), "all have a step", patience)
        if not all(job.ref for job in first):
            raise StuckError("a Run ended before its first step")
        sampling = tasks.create_task(self._gauges.sample(keeper.has_usual_load))
        await self._chaos.run()
        sampling.cancel()
        if not self._plan.only:
            await self._chaos.go_on_until(lambda: not any(self._shortfalls()))
        keeper.is_finishing = True
        keeper.heartbeat_everyone()
        await until(lambda: not keeper.live, "every attempt has ended", patience)

    async def _come_to_rest(self):
        report = self._report

        def leaks():
            return list(resources.check_at_rest(self._servers.all, self._keeper.cells))

        with suppress(StuckError):
            await until(lambda: not leaks(), "all is released", self._plan.patience)
        report.violations += leaks()
        for child in self._chaos.long_lived:
            if self._plan.is_long:
                early, late = self._gauges.trend(child)
                report.resources |= {f"{child.name} early": early, f"{child.name} late": late}
                report.violations += self._gauges.check_growth(child)
            report.resources[f"{child.name} at rest"] = resources.usage_of(child)

    async def _watch(self):
        while True:
            for child in self._children:
                if child.has_died:
                    status = child.process.returncode
                    raise StuckError(f"{child.name} died by itself, with status {status}")
            await asyncio.sleep(0.1)

    def _shortfalls(self):
        return effort.shortfalls(self._plan, self._ledgers(), self._chaos.bites)

    def _ledgers(self):
        return [RunLedger(job.run, job.records) for job in self._keeper.jobs]


def _first_of(error):
    return _first_of(error.exceptions[0]) if isinstance(error, ExceptionGroup) else str(error)


def soak(plan, folder):
    return asyncio.run(Soak(plan, folder).run())
