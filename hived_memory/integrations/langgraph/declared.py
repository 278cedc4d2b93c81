"""The classes that a saver may rebuild: LangGraph's own, the handle's, and its graphs'."""

import re
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, TypeAliasType, cast, get_args, get_origin
from weakref import WeakKeyDictionary

from langchain_core import messages
from langchain_core.documents import Document
from langchain_core.runnables import Runnable
from langgraph import types
from langgraph.channels import BaseChannel
from langgraph.store.base import GetOp, Item, SearchItem

from hived_memory.codec import annotations, objects
from hived_memory.codec.classes import Classes, Undeclared
from hived_memory.codec.layout import Layout
from hived_memory.codec.limits import Refusal
from hived_memory.errors import InvalidInputError

objects.SLOTTED.update((types.Send, Item, SearchItem))

_OF_MESSAGES = ("Base", "Human", "AI", "System", "Chat", "Tool", "Function")
_STOCK = {
    (layout := cast(Layout, objects.handler_of(kind))).name: layout
    for kind in (
        *(getattr(messages, f"{a}Message{b}") for a in _OF_MESSAGES for b in ("", "Chunk")),
        *(messages.RemoveMessage, Document, Item, SearchItem, GetOp, types.TimeoutPolicy),
        *(types.Send, types.Interrupt, types.Command, types.Overwrite),
        *(types.StateSnapshot, types.PregelTask, type(messages.AIMessage("").text)),
    )
}
_FRAMEWORKS = ("langchain", "langgraph", "deepagents")
_WRAPPERS = {
    CellType: ["cell_contents"],
    MethodType: ["__func__", "__self__"],
    partial: ["func", "args", "keywords"],
}
_MAPS = dict, frozendict, MappingProxyType
_LARGEST_SEARCHED = 1000  # A longer list or dict is data.


class Declared(Classes):
    """Most threads hold only messages, so a graph is searched only once that is not enough."""

    def __init__(self, listed: Classes) -> None:
        super().__init__()
        self.listed = self._classes = listed
        self._is_searched: WeakKeyDictionary[object, bool] = WeakKeyDictionary()
        self._found: dict[str, Any] = {}
        self._lock = threading.Lock()

    def note(self, graph: object) -> None:
        with self._lock:
            self._is_searched.setdefault(graph, False)

    def layout(self, name: str) -> Layout:
        return _STOCK.get(name) or self._of_graphs().layout(name)

    def require(self, layout: Layout) -> None:
        if layout.name in _STOCK:
            return
        if layout.name.startswith("_TranscriptWrite"):  # Only for a better message.
            raise Refusal("is a TranscriptChannel, which HivedSaver lacks; use add_messages")
        classes = self._of_graphs()
        # A class that is defined again, as in a function that builds a graph, is the same class.
        with suppress(Undeclared, InvalidInputError):
            if repr(classes.layout(layout.name).kind) == repr(layout.kind):
                return
        classes.require(layout)

    def _of_graphs(self) -> Classes:
        with self._lock:
            for graph in [graph for graph, is_done in self._is_searched.items() if not is_done]:
                self._found.update((repr(each), each) for each in _mentioned_by(graph))
                self._classes = self.listed.including(tuple(self._found.values()))
                self._is_searched[graph] = True
            return self._classes


def _mentioned_by(graph: object) -> Iterator[Any]:
    """The types of a graph's channels, and the user's classes that its schemas and nodes name."""
    seen: dict[int, object] = {}
    pending = [graph]
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen[id(value)] = value
        with suppress(Exception):  # Anything may be in there, and be changing.
            if isinstance(value, BaseChannel):
                yield value.ValueType
            if not isinstance(value, type):
                pending += _parts_of(value)
            elif _is_users(value) and not issubclass(value, Runnable):
                objects.handler_of(cast(type, value))  # Raises if it cannot be stored.
                yield value


def _parts_of(value: Any) -> Iterable[Any]:
    kind = type(value)
    if isinstance(value, (*_MAPS, list, tuple, set, frozenset)):
        items = value.values() if isinstance(value, _MAPS) else value
        return [kind, *items] if len(value) <= _LARGEST_SEARCHED else ()
    if kind is FunctionType:
        enclosed = [value.__closure__, value.__defaults__, value.__kwdefaults__]
        return [*enclosed, *_named_by(value)] if _is_users(value) else enclosed
    if kind in _WRAPPERS:
        return [getattr(value, name) for name in _WRAPPERS[kind]]
    if kind is TypeAliasType:
        return [value.__value__]
    if get_origin(value):
        return get_origin(value), *get_args(value)
    if _package_of(kind).startswith(_FRAMEWORKS) or issubclass(kind, Runnable):
        slots = [getattr(value, name, None) for name in getattr(kind, "__slots__", ())]
        return [*slots, *getattr(value, "__dict__", {}).values()]
    if not _is_users(kind):
        return ()
    # Not its other attributes, which could lead through all of some SDK.
    held = getattr(value, "__dict__", {}).values()
    return [kind, kind.__call__, *(each for each in held if isinstance(each, type | Runnable))]


def _named_by(function: FunctionType) -> list[Any]:
    """Its annotations, its globals, and the attributes of the modules among them."""
    annotated = annotations.of(function)
    codes, names = [function.__code__], set(re.findall(r"\w+", repr(annotated)))
    for code in codes:
        names.update(code.co_names)
        codes += [each for each in code.co_consts if type(each) is CodeType]
    named = [*_found_in(function.__globals__, names)]
    modules = [each for each in named if type(each) is ModuleType]
    return [annotated, *named, *[*_found_in(vars(module), names) for module in modules]]


def _found_in(namespace: dict[str, Any], names: set[str]) -> Iterator[Any]:
    for name in names & namespace.keys():
        with suppress(ImportError):
            yield annotations.resolved(namespace[name])


def _package_of(thing: type | FunctionType) -> str:
    return str(thing.__module__).partition(".")[0]


def _is_users(thing: type | FunctionType) -> bool:
    package = _package_of(thing)
    is_library = package in sys.stdlib_module_names or package in ("pydantic", "hived_memory")
    return package == "__main__" or not (is_library or package.startswith(_FRAMEWORKS))
