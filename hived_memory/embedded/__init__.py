"""Memory in a file, with no server: the stub's backend as one more transport."""

from hived_memory.embedded.attempts import local

__all__ = ["local"]
