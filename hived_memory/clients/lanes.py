"""mindD's two lanes of search, by meaning and by words: what to send, and how results merge.

On Postgres the word lane reads a query as web search syntax. It wants every word, and takes
quotes, `or` and a leading `-` as operators.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

_FUSION_OFFSET = 60
BEST_OF_ONE_LANE = 1.001 / (_FUSION_OFFSET + 1)
"""A hybrid hit scores more than this only if both lanes found it. Allows for float32."""
_MAX_WORDS = 128
_OPERATOR = re.compile(r"(?<![^\W_])-|(?<![^\W_])or(?![^\W_])", re.IGNORECASE)
_ASCII_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]+")
_STOP_WORDS = frozenset(
    """a about am an and any are as at be been being but by can could did do does for from had has
    have he her his how i if in into is it its me my of on our s she should so such t than that the
    their them then there these they this those to was we were what when where which who whom why
    will with would you your""".split()  # noqa: SIM905
)


def telling(words: Iterable[str]) -> list[str]:
    """A query's distinct lower-case words, less English filler, unless that is all there is."""
    distinct = list(dict.fromkeys(words))
    joined = [word for word in distinct if word != "or"] or distinct
    return [word for word in joined if word not in _STOP_WORDS] or joined


def literal(query: str) -> str:
    """The query with its operators made plain text. An embedder sees next to no difference."""
    tokens = query.replace('"', " ").split()
    return " ".join(f'"{each}"' if _OPERATOR.search(each) else each for each in tokens) or "."


def any_word(query: str) -> str:
    """A query for the records that have at least one of this one's telling words."""
    words = []
    for form in ("NFC", "NFD"):  # Postgres keeps the two apart.
        for token in unicodedata.normalize(form, query.replace('"', " ")).lower().split():
            parts = [part for part in _ASCII_PUNCTUATION.split(token) if part]
            # Postgres keeps a number, a host or a path in one piece.
            words += [*parts, token] if len(parts) > 1 and "'" not in token else parts
    return " or ".join(map(literal, telling(words)[:_MAX_WORDS]))


def fused(lanes: Iterable[Iterable[str]]) -> dict[str, float]:
    """Each id's score by reciprocal rank fusion, from lanes that are best first."""
    scores: defaultdict[str, float] = defaultdict(float)
    for lane in lanes:
        for rank, id in enumerate(lane, start=1):
            scores[id] += 1 / (_FUSION_OFFSET + rank)
    return scores
