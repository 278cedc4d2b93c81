"""Reads a YAML file into a model, and says by key what is wrong with it."""

import difflib
import re
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from hived_memory import text_files
from hived_memory.errors import ConfigError

MAX_FILE_BYTES = 4 * 1024 * 1024
_LOOKS_SECRET = re.compile(r"[0-9a-zA-Z+/_-]{40,}")
_TAB = re.compile(r"found character '\\t'.*")
_BLANK_TO_END_OF_LINE = re.compile(r"[ \t]*[#\r\n\0]")


class Section(BaseModel):
    """A part of the file. mindD ignores unknown keys; here a misspelt rule must not pass."""

    model_config = ConfigDict(
        frozen=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys_with_values(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key).lower(), cls.model_fields, n=1)
                hint = (
                    f"did you mean {close[0]}?" if close else f"use {', '.join(cls.model_fields)}"
                )
                raise PydanticCustomError(
                    "unknown_key", "unknown key; {hint}", {"key": key, "hint": hint}
                )
        return {key: value for key, value in given.items() if value is not None and value != ""}


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the models to read, so a Colony named `no` or `007` stays so."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        # PyYAML stops at any tab. YAML forbids only one that indents.
        while self.peek() == "\t" and _BLANK_TO_END_OF_LINE.match(self.prefix(80)):
            self.forward()
            super().scan_to_next_token()

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {_shown(key.value)} is given twice; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node


def load[Model: BaseModel](model: type[Model], path: str | Path) -> Model:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, so it is no config file")
    try:
        text = text_files.decode(content)
    except ValueError as error:
        raise ConfigError(f"{path} {error}") from None
    try:
        document = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = _LOOKS_SECRET.sub("...", error.problem or "")
        problem = _TAB.sub("found a tab, which YAML does not allow; use spaces", problem)
        raise ConfigError(f"{path}, line {line}: {problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path} is not text; save it as UTF-8") from None
    except ValueError, KeyError:
        raise ConfigError(f"{path} holds a value that does not fit its !!tag") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply to be a config file") from None
    if not isinstance(document, dict):
        raise ConfigError(f"{path} holds no settings; it needs sections such as `auth:`")
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise ConfigError(f"{path}: {'; '.join(map(_describe, error.errors()))}") from None


def _describe(error: ErrorDetails) -> str:
    steps = list(error["loc"])
    if error["type"] == "unknown_key":
        steps.append(str(error["ctx"]["key"]))
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{_shown(step)}" for step in steps)
    problem = {
        "missing": "is required",
        "model_type": "must be a section of keys",
        "tuple_type": "must be a list, such as [a, b]",
    }.get(error["type"], error["msg"].removeprefix("Value error, ").replace("Input should", "must"))
    if isinstance(error["input"], str) and "\xa0" in error["input"]:
        problem += " (it holds a no-break space; retype that as a plain one)"
    return f"{key[1:]}: {problem}" if key else problem


def _shown(key: str) -> str:
    return _LOOKS_SECRET.sub("...", ascii(key)[1:-1])[:80]
