import sys
from importlib import import_module

import pytest


@pytest.mark.parametrize(
    ("integration", "framework"),
    [
        ("pydantic_ai", "pydantic_ai"),
        ("openai_agents", "agents"),
        ("mcp", "mcp"),
        ("langgraph", "langgraph"),
    ],
)
def test_a_missing_extra_says_what_to_install(integration, framework, monkeypatch):
    module = f"hived_memory.integrations.{integration}"
    for name in list(sys.modules):
        if name.startswith((module, f"{framework}.")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, framework, None)
    with pytest.raises(ModuleNotFoundError) as missing:
        import_module(module)
    assert f"pip install '.[{integration.replace('_', '-')}]'" in str(missing.value)
