"""Which classes an annotation declares."""

import re
import sys
from annotationlib import Format, call_evaluate_function, get_annotations
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial, reduce
from types import FunctionType, LazyImportType, MethodType
from typing import (
    Annotated,
    Any,
    ClassVar,
    ForwardRef,
    Literal,
    NamedTuple,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
)

from hived_memory.codec.models import is_pydantic

# Their classes are bases for everybody's, so they bring in neither subclasses nor annotations.
_FOUNDATIONS = sys.stdlib_module_names | {"pydantic", "msgspec", "numpy", "typing_extensions"}
# Where a type alias, a NewType and a TypeVar keep what they stand for.
_MEANINGS = ("value", "supertype", "bound", "constraints", "default")


class Declaration(NamedTuple):
    annotation: Any
    names: Mapping[str, Any] = {}
    """What the names mean in any part of the annotation that is a string."""


def _package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def result_of(function: Any) -> tuple[Any, FunctionType | None]:
    """A callable's return annotation, and the function that has it."""
    for _ in range(32):  # A mock's wrappers never end.
        if type(function) is FunctionType and not hasattr(function, "__wrapped__"):
            return of(function).get("return"), function
        if isinstance(function, type):
            return function, None
        if isinstance(function, MethodType):
            function = function.__func__
        elif isinstance(function, partial):
            function = function.func
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif isinstance(type(function).__call__, FunctionType):
            function = type(function).__call__
        else:
            break
    return None, None


def enclosed(function: FunctionType, annotation: str) -> dict[str, Any]:
    """The type parameters that a string annotation names, and local classes that the body uses."""
    found = {name: each for name, each in _parameters(function).items() if name in annotation}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # Not assigned yet.
            if name in annotation and isinstance(cell.cell_contents, type):
                found[name] = cell.cell_contents
    return found


def declared_by(declarations: Iterable[Declaration]) -> list[type]:
    pending = list(declarations)
    seen: dict[int, Any] = {}
    while pending:
        annotation, names = pending.pop()
        if isinstance(annotation, str | ForwardRef):
            pending += _named_in(annotation, names)
        elif id(annotation) not in seen:
            seen[id(annotation)] = annotation
            if isinstance(annotation, type):
                pending += _brought_by(annotation)
            else:
                names = ChainMap(names, _module_names(annotation))  # type: ignore[arg-type]
                pending += (Declaration(part, names) for part in _parts(annotation))
    return [each for each in seen.values() if isinstance(each, type)]


def _named_in(text: str | ForwardRef, names: Mapping[str, Any]) -> Iterator[Declaration]:
    """Each name is looked up alone, so that one which does not resolve spoils no other."""
    if isinstance(text, ForwardRef):
        if module := sys.modules.get(text.__forward_module__ or ""):
            names = vars(module)
        text = text.__forward_arg__
    for dotted in re.findall(r"[\w.]+", text):
        first, *rest = dotted.split(".")
        with suppress(KeyError, AttributeError, ImportError):
            found = reduce(getattr, rest, resolved(names[first]))
            if not isinstance(found, str) or isinstance(found, Enum):
                yield Declaration(type(found) if isinstance(found, Enum) else found, names)


def _parts(annotation: Any) -> Iterable[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return map(type, arguments)
    if origin is Annotated:
        return arguments[:1]
    if origin in (Callable, ClassVar, type):
        return ()
    if origin is not None:
        return origin, *arguments
    if type(annotation) is tuple:
        return annotation
    if type(annotation).__module__ in ("typing", "typing_extensions"):
        return [_meaning(annotation, name) for name in _MEANINGS]
    return ()


def _meaning(annotation: Any, name: str) -> Any:
    try:
        return getattr(annotation, f"__{name}__", None)
    except Exception:  # Then it is a pair, as in `of`.
        evaluate = getattr(annotation, f"evaluate_{name}")
        partly = call_evaluate_function(evaluate, Format.FORWARDREF)
        return partly, call_evaluate_function(evaluate, Format.STRING)


def outermost(annotation: Any) -> list[type]:
    """The classes that a whole value may have, behind any aliases and unions."""
    origin = get_origin(annotation) or annotation
    if isinstance(origin, TypeAliasType):
        return outermost(_meaning(origin, "value"))
    if origin is Union or origin is Annotated:
        members = get_args(annotation)[: 1 if origin is Annotated else None]
        return [each for member in members for each in outermost(member)]
    return [origin if isinstance(origin, type) else object]


def _brought_by(kind: Any) -> Iterator[Declaration]:
    if _package_of(kind) in _FOUNDATIONS and not _is_made_by_user(kind):
        return
    for base in kind.__mro__:
        if base is kind or _package_of(base) not in _FOUNDATIONS:
            own = {base.__name__: base} | _parameters(base)
            names = ChainMap(own, _module_names(base), dict(vars(base)))
            yield Declaration(vars(base).get("__extra_items__"), names)
            yield from (Declaration(each, names) for each in of(base).values())
            for generic in vars(base).get("__orig_bases__", ()):
                yield Declaration(get_args(generic), names)
    if is_pydantic(kind):
        yield Declaration(kind.__pydantic_generic_metadata__["origin"])
        names = ChainMap(_module_names(kind))
        yield from (Declaration(field.annotation, names) for field in kind.model_fields.values())
    if issubclass(kind, Enum):
        yield from (Declaration(type(member.value)) for member in kind)
    # By name, because dataclass(slots=True) leaves the class that it replaced in this list.
    subclasses = {(each.__module__, each.__qualname__): each for each in type.__subclasses__(kind)}
    for subclass in subclasses.values():
        # Which variants of a generic model exist is chance, so they bring nothing in.
        for each in type.__subclasses__(subclass) if "[" in subclass.__name__ else [subclass]:
            if _package_of(each) == _package_of(kind):
                yield Declaration(each)


def _is_made_by_user(kind: type) -> bool:
    """As by make_dataclass or RootModel[...], which name their own module as the class's."""
    return getattr(sys.modules.get(kind.__module__), kind.__name__, None) is not kind


def _parameters(owner: Any) -> dict[str, Any]:
    return {each.__name__: each for each in owner.__type_params__}


def _module_names(owner: Any) -> dict[str, Any]:
    return getattr(sys.modules.get(getattr(owner, "__module__", "")), "__dict__", {})


def of(owner: Any) -> dict[str, Any]:
    """A class's or a function's annotations, even if some name in them is not defined."""
    try:
        return get_annotations(owner)
    except Exception:  # Then each is a pair: as much as can be evaluated, and its text.
        partly = get_annotations(owner, format=Format.FORWARDREF)
        texts = get_annotations(owner, format=Format.STRING)
        return {name: (partly[name], text) for name, text in texts.items()}


def resolved(name: Any) -> Any:
    """A module's namespace holds a stand-in for each lazy import that has not been used yet."""
    return name.resolve() if type(name) is LazyImportType else name
