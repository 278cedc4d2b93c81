"""Whatever a public call takes or returns, a user can import and name in an annotation."""

import inspect
import typing
from functools import cached_property

import hived_memory

PUBLIC = {name: getattr(hived_memory, name) for name in hived_memory.__all__}


def classes_in(annotation):
    if isinstance(annotation, list):
        parts = annotation
    elif isinstance(annotation, typing.TypeAliasType):
        parts = [annotation.__value__]
    else:
        parts = [typing.get_origin(annotation), *typing.get_args(annotation)]
    if inspect.isclass(annotation):
        yield annotation
    for part in filter(None, parts):
        yield from classes_in(part)


def annotated_members(public):
    yield public
    for base in getattr(public, "__mro__", ()):
        if base.__module__.startswith("hived_memory"):
            for name, member in vars(base).items():
                if not name.startswith("_"):
                    yield unwrapped(member)


def unwrapped(member):
    if isinstance(member, property):
        return member.fget
    if isinstance(member, cached_property):
        return member.func
    return getattr(member, "__func__", member)


def test_every_class_in_a_public_signature_is_exported():
    met = {
        found
        for public in PUBLIC.values()
        for member in annotated_members(public)
        if inspect.isfunction(member) or inspect.isclass(member)
        for name, annotation in typing.get_type_hints(member).items()
        if not name.startswith("_")
        for found in classes_in(annotation)
        if found.__module__.startswith("hived_memory") and not typing.is_typeddict(found)
    }
    assert hived_memory.Item in met
    assert {each for each in met if each not in PUBLIC.values()} == set()


def test_the_package_lists_its_names_and_has_no_others():
    assert {"RunMemory", "local", "CallInDoubtError"} <= set(dir(hived_memory))
    assert not hasattr(hived_memory, "Tenure")
