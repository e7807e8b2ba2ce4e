"""Shell text cut into simple commands. Nothing is run: what only a shell could know becomes `UNKNOWN`."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

UNKNOWN = "\0"  # no variable can hold it

Lookup = Callable[[str, str | None], str]  # a variable's value, given its name and the default of `${NAME:-default}`

_LONGEST_WORD = 1 << 14  # `A=$A$A` doubles with each line
_MOST_WORDS = 5000
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=", re.ASCII)
_GAP = re.compile(r"(?:[ \t]|\\[ \t]*\n)*(?:#[^\n]*)?")
_OPERATOR = re.compile(r"&&|\|\||;;|\(\)|&(?!>)|[;|()\n]")
_HERE_DOCUMENT = re.compile(r"""<<-?[ \t]*['"\\]?([A-Za-z_][\w-]*)['"]?""")
_REDIRECTION = re.compile(r"\d?(?:&?>>?&?|<{1,3}&?)[ \t]*")
_PLAIN = re.compile(r"""[^\s;&|()<>'"\\$`]+""")
_QUOTED = re.compile(r"""[^"\\$`]+""")
_VARIABLE = re.compile(r"""\$(?:(\w+)|\{(\w+)(?::?[-=]("[^"$`\\]*"|[^{}$`'"\\]*))?\}|[@*#?$!-])""", re.ASCII)
_IN_QUOTES = re.compile(r"""\\.|"|\$[({]""", re.DOTALL)
_IN_BRACKETS = re.compile(r"""\\.|'[^']*'|(?<=\s)#[^\n]*|\$\{|["()}]""", re.DOTALL)
_CLOSING = {"(": ")", "$(": ")", "${": "}", '"': '"'}
_BACKQUOTED = re.compile(r"`(?:[^`\\]|\\.)*`", re.DOTALL)


class Word(NamedTuple):
    text: str
    line: int


class Command(NamedTuple):
    words: list[Word]
    after: str  # the operator before it: "\n", ";", "&&", "||", "|"...


class ShellError(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


def is_assignment(word: str) -> bool:
    return _ASSIGNMENT.match(word) is not None


def commands(text: str, lookup: Lookup, first_line: int = 1) -> Iterator[Command]:
    """Each command is expanded only once the one before it was taken, so `lookup` may follow their assignments."""
    return _Scanner(text, lookup, first_line).commands()


def joined(parts: list[str]) -> str:
    """The parts as one word, which is given up if it is too long."""
    return "".join(parts) if sum(map(len, parts)) <= _LONGEST_WORD else parts[0][:256] + UNKNOWN


class _Scanner:
    def __init__(self, text: str, lookup: Lookup, line: int) -> None:
        self.text, self.lookup, self.line = text + "\n", lookup, line
        self.place = 0

    def commands(self) -> Iterator[Command]:
        words: list[Word] = []
        documents: list[str] = []
        after = "\n"
        while self._take(_GAP) and self.place < len(self.text):
            if self.text.startswith("((", self.place):  # arithmetic, where `<<` is a shift
                self._skip_brackets()
            elif operator := self._take(_OPERATOR):
                if words:
                    yield Command(words, after)
                if words or operator[0] != "\n":  # a line may break after `&&`
                    words, after = [], operator[0]
                while documents and operator[0] == "\n":
                    end = re.compile(rf"^[ \t]*{documents.pop(0)}[ \t]*\n", re.MULTILINE).search(self.text, self.place)
                    if end is None:
                        raise ShellError(self.line - 1, "a here-document opens here and never ends")
                    self._go_to(end.end())
            elif document := self._take(_HERE_DOCUMENT):
                documents.append(document[1])
            elif self._take(_REDIRECTION):
                self._words()
            else:
                words += self._words()
                if len(words) > _MOST_WORDS:
                    raise ShellError(self.line, f"this command has more than {_MOST_WORDS} words, which is the limit")
        if words:
            yield Command(words, after)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.place):
            self._go_to(match.end())
        return match

    def _go_to(self, place: int) -> None:
        self.line += self.text.count("\n", self.place, place)
        self.place = place

    def _words(self) -> list[Word]:
        """One word; or several, where an unquoted variable holds spaces."""
        line = self.line
        whole = _ASSIGNMENT.match(self.text, self.place) is not None
        parts: list[list[str]] = [[]]
        while (next_ := self.text[self.place : self.place + 1]) not in " \t\n;&|)<>":
            if next_ == "(" and not whole:
                break
            if next_ in "$`":
                first, *rest = (
                    [self._expansion()] if whole or len(parts) > _MOST_WORDS else self._expansion().split() or [""]
                )
                parts[-1].append(first)
                parts += [[part] for part in rest]
            else:
                parts[-1].append(self._literal(next_))
        return [Word(joined(part), line) for part in parts]

    def _literal(self, first: str) -> str:
        if plain := self._take(_PLAIN):
            return plain[0]
        if first == "(":  # an array
            return self._skip_brackets()
        if first == '"':
            return self._double_quoted()
        start = self.place
        if first == "'":
            end = self.text.find("'", start + 1)
            if end < 0:
                raise ShellError(self.line, "a ' opens here and never closes")
            self._go_to(end + 1)
            return self.text[start + 1 : end]
        self._go_to(start + (2 if first == "\\" else 1))
        return self.text[self.place - 1].strip("\n")

    def _double_quoted(self) -> str:
        line, parts = self.line, []
        self.place += 1
        while (next_ := self.text[self.place : self.place + 1]) != '"':
            if not next_:
                raise ShellError(line, 'a " opens here and never closes')
            if quoted := self._take(_QUOTED):
                parts.append(quoted[0])
            elif next_ == "\\":
                escaped = self.text[self.place + 1]
                parts.append("" if escaped == "\n" else escaped if escaped in '"\\$`' else "\\" + escaped)
                self._go_to(self.place + 2)
            else:
                parts.append(self._expansion())
        self.place += 1
        return joined(parts)

    def _expansion(self) -> str:
        if found := self._take(_VARIABLE):
            name, default = found[1] or found[2], found[3]
            return self.lookup(name, None if default is None else default.strip('"')) if name else UNKNOWN
        if self.text.startswith(("$(", "${"), self.place):
            return self._skip_brackets()
        if self.text[self.place] == "`":
            if not self._take(_BACKQUOTED):
                raise ShellError(self.line, "a ` opens here and never closes")
            return UNKNOWN
        self.place += 1
        return UNKNOWN if self.text[self.place] == "'" else "$"

    def _skip_brackets(self) -> str:
        """Pass over `$(...)`, `${...}` or `(...)`, in which quotes and brackets nest."""
        opening = self.text[self.place : self.place + 2] if self.text[self.place] == "$" else "("
        awaited, place = [_CLOSING[opening]], self.place + len(opening)
        while awaited:
            mark = (_IN_QUOTES if awaited[-1] == '"' else _IN_BRACKETS).search(self.text, place)
            if mark is None:
                raise ShellError(self.line, f"a {opening[-1]} opens here and never closes")
            in_word = awaited[-1] == "}"  # where `#` and `(` are plain text
            place = mark.start() + 1 if in_word and mark[0][0] == "#" else mark.end()
            if mark[0] == awaited[-1]:
                awaited.pop()
            elif mark[0] in _CLOSING and not (in_word and mark[0] == "("):
                awaited.append(_CLOSING[mark[0]])
        self._go_to(place)
        return UNKNOWN
