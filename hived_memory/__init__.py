"""Durable, fenced and isolated memory for hiveD Runs, on mindD.

`__init__.pyi` lists the public names. Each is imported when it is first used, which keeps the
Keeper's dependencies out of a Drone.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
