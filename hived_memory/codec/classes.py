"""The classes that stored objects may be rebuilt from."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from hived_memory.codec import annotations
from hived_memory.codec.annotations import Declaration
from hived_memory.codec.layout import Layout, mark_of
from hived_memory.codec.limits import Refusal
from hived_memory.codec.objects import handler_of
from hived_memory.errors import InvalidInputError

_MOST_REMEMBERED = 256


class Undeclared(Exception):
    """Stored data names a class that is not declared. Its argument is the name."""

    def error(self, what: str, way_out: str) -> InvalidInputError:
        name = ascii(str(self)[:80])[1:-1]
        return InvalidInputError(
            f"{what} holds an object of the class {name}, which is not declared; {way_out}, "
            f"or add it to the handle, as in RunMemory(grant, types=[{name.partition('[')[0]}])",
            path=what,
        )


class Classes:
    """Never changes what it declares, and follows annotations only once it meets an object."""

    def __init__(self, types: Iterable[Any] = ()) -> None:
        if isinstance(types, type | str) or not isinstance(types, Iterable):
            raise InvalidInputError("types= takes a list of classes, as in types=[Invoice]")
        self._declarations = tuple(map(Declaration, types))
        self._by_name: dict[str, list[type]] = {}
        self._layouts: dict[str, Layout] = {}
        self._wider: dict[Hashable, tuple[Classes, Declaration]] = {}
        self.listed = self
        """Those from `types=` alone."""
        named: dict[str, type] = {}
        for kind, _ in self._declarations:
            if not isinstance(kind, type) and type(kind).__module__ not in _ANNOTATION_MODULES:
                raise InvalidInputError(f"types= takes classes, not a {type(kind).__name__}")
            rival = named.setdefault(kind.__name__, kind) if isinstance(kind, type) else kind
            if rival is not kind:
                raise InvalidInputError(f"types= {_shared([rival, kind])}")

    def including(self, annotation: Any) -> Classes:
        """These, and those that `annotation` declares."""
        return self._with(Declaration(annotation), annotation)

    def including_result_of(self, function: Callable[..., Any]) -> Classes:
        """These, and those that the function's return annotation declares."""
        annotation, owner = annotations.result_of(function)
        if owner is None or annotation is None or isinstance(annotation, type):
            return self.including(annotation)
        # Remembered by annotation, so that no function is kept alive.
        names: Any = owner.__globals__
        key: tuple[Any, ...] = (annotation, id(names))
        if isinstance(annotation, str) and (local := annotations.enclosed(owner, annotation)):
            names, key = ChainMap(local, names), (*key, *local.values())
        return self._with(Declaration(annotation, names), key)

    def layout(self, name: str) -> Layout:
        """How to rebuild what is stored under this name."""
        if (layout := self._layouts.get(name)) is None:
            try:
                found = handler_of(self._find(name))
            except Refusal as refusal:
                raise InvalidInputError(f"a stored object {refusal}") from None
            if not isinstance(found, Layout):
                raise Undeclared(name.partition("#")[0])
            if len(self._layouts) < 16 * _MOST_REMEMBERED:
                self._layouts[name] = found
            return found
        return layout

    def require(self, layout: Layout) -> None:
        """Refuse a class whose objects would not come back as its own."""
        if (known := self._layouts.get(layout.name)) and known.kind is layout.kind:
            return
        try:
            found = self._find(layout.name)
        except Undeclared:
            name = layout.kind.__name__.partition("[")[0]
            raise Refusal(
                f"is of type {layout.kind.__name__}, which is not declared; "
                f"add it to the handle, as in RunMemory(grant, types=[{name}])"
            ) from None
        if found is not layout.kind:
            raise Refusal(f"is ambiguous: it {_shared([found, layout.kind])}")
        self._layouts[layout.name] = layout

    def _with(self, declaration: Declaration, key: Any) -> Classes:
        if declaration.annotation is None:
            return self
        try:
            return self._wider[key][0]
        except KeyError:
            pass
        except TypeError:  # Annotated can hold anything. The entry keeps this id taken.
            return self._with(declaration, id(declaration.annotation))
        if len(self._wider) >= _MOST_REMEMBERED:
            self._wider.clear()
        return self._wider.setdefault(key, (self._widened(declaration), declaration))[0]

    def _widened(self, new: Declaration) -> Classes:
        if any(
            old.annotation == new.annotation and old.names is new.names
            for old in self._declarations
        ):
            return self
        wider = Classes()
        kept = (old for old in self._declarations if not _redefines(new.annotation, old.annotation))
        wider._declarations, wider.listed = (*kept, new), self.listed
        return wider

    def _find(self, name: str) -> type:
        short = name.partition("#")[0]
        generic = short.partition("[")[0]
        if short not in self._by_name:  # Again at each miss, for subclasses defined meanwhile.
            by_name: dict[str, list[type]] = {}
            for kind in annotations.declared_by(self._declarations):
                if _has_layout(kind):
                    by_name.setdefault(kind.__name__, []).append(kind)
            self._by_name = by_name
        kinds = self._by_name.get(short) or self._by_name.get(generic)
        if not kinds:
            raise Undeclared(short)
        if len(kinds) > 1:  # SDKs share names, and their users cannot rename them.
            marked = [kind for kind in kinds if mark_of(kind) == name[len(short) :]]
            if len(marked) != 1:
                raise Refusal(f"is ambiguous: it {_shared(kinds)}")
            kinds = marked
        # A variant of a generic model, such as Page[Item], is rebuilt as Page until it exists.
        variants: Iterable[type] = (
            type.__subclasses__(kinds[0]) if kinds[0].__name__ != short else ()
        )
        return next((kind for kind in variants if kind.__name__ == short), kinds[0])


_ANNOTATION_MODULES = ("types", "typing", "typing_extensions")


def _has_layout(kind: type) -> bool:
    try:
        return isinstance(handler_of(kind), Layout)
    except Refusal:
        return False


def _redefines(new: object, old: object) -> bool:
    """As when a notebook's cell runs again."""
    if not (isinstance(new, type) and isinstance(old, type)):
        return False
    return (new.__module__, new.__qualname__) == (old.__module__, old.__qualname__)


def _shared(kinds: list[type]) -> str:
    names = " and ".join(sorted(f"{kind.__module__}.{kind.__qualname__}" for kind in kinds))
    return f"has a name that two classes share, {names}; rename one"
