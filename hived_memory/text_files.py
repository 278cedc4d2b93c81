"""The one place where a file that a user has saved becomes text."""

import json


def decode(content: bytes) -> str:
    """UTF-8, or UTF-16 as PowerShell writes it. A ValueError's words follow the file's name."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise ValueError("is not Unicode text; save it as UTF-8") from None
