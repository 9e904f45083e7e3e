"""The library's hints, such as `time=` and `vcov='HC1'`, as they are typed in a shell."""

import ast
import re
import shlex
from collections.abc import Iterable
from typing import Any

_SAME_NAME = (
    "vcov cluster weights freq time panel lags level draws seed exclude errors penalty quantile reliability "
    "dag exposure outcome latent smallest steps benchmark by term kind interval original_units output where"
)
FLAGS = {name: "--" + name.replace("_", "-") for name in _SAME_NAME.split()} | {"labels": "--label", "units": "--unit"}
_PHRASES = {
    "columns=": "arguments after DATA",
    "fit.predict(original_units=True)": "leastwise predict --original-units",
    "lw.check": "leastwise check",
    "lw.explain": "leastwise explain",
    "lw.ridge": "--estimator ridge",
    "lw.table": "leastwise compare",
    "lw.wald": "leastwise fit --wald",
    "original_units undoes": "--original-units undoes",
    "with with_vcov": "with --vcov or --cluster",
}
_TEXT = r"""'[^'\n]*'|"[^"\n]*\""""
_HINT = (
    r"`lw\.read\(data, [^`]*\)` or (?P<reading>`--[^`]*`)"
    rf"|(?<![\w.-])(?:(?P<phrase>{'|'.join(map(re.escape, _PHRASES))})(?!\w)|(?P<option>{'|'.join(FLAGS)})="
    rf"(?:(?P<value>{_TEXT}|True|\[[^]]*\]|\{{[^}}]*\}})(?P<others>(?: or '\w+')*)|(?=[\s.,;:)]|$)))"
)
# Messages put the user's words in quotes, or on an indented line of their own.
_QUOTED = rf"(?<!\w)(?:{_TEXT})(?!\w)|\n    .*"


class Speller:
    """Respells the hints in a sentence, apart from those that are really the user's own words."""

    def __init__(self) -> None:
        self._lookalikes: set[str] = set()

    def keep(self, texts: Iterable[str]) -> None:
        """Leave these names, labels or levels as they are, wherever they appear."""
        self._lookalikes.update(text for text in texts if ("=" in text or "lw." in text) and re.search(_HINT, text))

    def __call__(self, sentence: str) -> str:
        if "=" not in sentence and not any(phrase in sentence for phrase in _PHRASES):
            return sentence
        own = sorted((text for text in self._lookalikes if text in sentence), key=len, reverse=True)
        return re.sub("|".join([*map(re.escape, own), _QUOTED, _HINT]), _respelled, sentence)


def _respelled(match: re.Match[str]) -> str:
    if not match["option"]:
        return match["reading"] or _PHRASES.get(match["phrase"], match[0])
    flag = FLAGS[match["option"]]
    try:
        value = ast.literal_eval(match["value"] or "True")
    except (ValueError, SyntaxError):
        return match[0]
    if value is True:
        return flag
    return " ".join(f"{flag} {shlex.quote(word)}" for word in _words(value)) + match["others"].replace("'", "")


def _words(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}={entry}" for name, entry in value.items()]
    return list(map(str, value if isinstance(value, list) else [value]))
