"""The test kit's Hive, with a data file in place of its server."""

from concurrent.futures import ThreadPoolExecutor

from hived_memory import Issuer
from hived_memory.embedded.engine import User
from hived_memory.server.stub.store import deadline_exceeded
from hived_memory.testing import Hive


class FileHive(Hive):
    def __init__(self, path):
        super().__init__()
        self._path, self._user = path, User()
        self._threads = ThreadPoolExecutor()

    def __enter__(self):
        self._user.open(self._path, create=True, clock=self.clock, intercept=self._layer)
        self.issuer = Issuer(endpoint=f"sqlite:///{self._path}", clock=self.clock)
        self.endpoint = self.issuer.endpoint
        return self

    def __exit__(self, *_):
        self.faults.clear()
        self._threads.shutdown()
        self._user.close()

    def _layer(self, handler):
        faulty = self.faults._layer(handler)

        def intercept(call, request):
            if not self.faults._armed:
                return faulty(call, request)
            try:  # A caller gives up on a paused call, as it would on a server.
                return self._threads.submit(faulty, call, request).result(call.time_remaining())
            except TimeoutError:
                raise deadline_exceeded() from None

        return intercept
