"""Objects that own threads, which a forked child does not have."""

import ctypes
import os
import weakref

_owners: "weakref.WeakSet[object]" = weakref.WeakSet()


def never_free_in_a_child(owner: object) -> None:
    """Freeing it there would wait for its threads for ever."""
    _owners.add(owner)


def _keep_all() -> None:
    for owner in _owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


os.register_at_fork(after_in_child=_keep_all)
