"""Postgres's `websearch_to_tsquery` and `ts_rank`, with the configuration `simple`.

Postgres also keeps a host, a path or a decimal number in one piece. This does not.
"""

import re
from collections.abc import Callable

_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f])+")
_TERM = re.compile(r'((?:-\s*)*)("[^"]*"?|[^\s"!&|()<]+)')


def _spaced(text: str) -> str:
    """A word or a phrase is in a text exactly if, spelled so, it is a substring."""
    return f" {'  '.join(_WORD.findall(text.lower()))} "


def scorer(query: str) -> Callable[[str], float]:
    """Every word is required, and quotes, `or` and `-` are operators."""
    choices: list[list[tuple[str, bool]]] = [[]]
    terms = _TERM.findall(query)
    for position, (minuses, term) in enumerate(terms, 1):
        if term.lower() == "or" and not minuses and choices[-1] and position < len(terms):
            choices.append([])
        elif not (phrase := _spaced(term)).isspace():
            choices[-1].append((phrase, minuses.count("-") % 2 == 0))
    phrases = {phrase for choice in choices for phrase, _ in choice}

    def score(content: str) -> float:
        words = _spaced(content)
        if not any(
            all((phrase in words) == is_wanted for phrase, is_wanted in choice)
            for choice in filter(None, choices)
        ):
            return 0
        # As in `ts_rank`, a rare word counts no more than a common one, and a repeat counts less.
        repeats = (range(1, words.count(phrase) + 1) for phrase in phrases)
        return 1e-20 + sum(0.06 / n**2 for each in repeats for n in each) / len(phrases)

    return score
