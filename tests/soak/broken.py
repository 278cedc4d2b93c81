"""A Cell whose compare-and-swap compares nothing, to show that the checks notice."""

from hived_memory.clients.swap import Swap
from tests.soak import cell


def unconditional(swap, client, key, value, metadata, *, if_version, ttl=None):
    swap.may_have_landed = True
    swap.run = lambda: client.put(key, value, metadata, ttl=ttl)


if __name__ == "__main__":
    Swap.__init__ = unconditional
    cell.main()
