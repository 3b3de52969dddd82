"""The errors that users can act on, and the messages that errors and warnings carry.

A message refers to a config key or an input through an `Option` in a template string. Each interface formats it:

    InputError(t"needs a metric; use {Option("solver", "auto")}")

reads `use --solver auto` on the command line, and `use solver="auto"` in Python.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string.templatelib import Template, convert
from typing import NamedTuple, Self


class Option(NamedTuple):
    """A config key, an input or an output, with an optional value. A key in a section is dotted: `network.kind`."""

    key: str
    value: object = None

    def format_flag(self) -> str:
        """Return the command line's spelling: `--max-memory`, `--solver auto` or `--set network.kind=classes`."""
        value = ":".join(map(str, self.value)) if isinstance(self.value, tuple) else self.value
        if "." in self.key:
            return self.key if value is None else f"--set {self.key}={value}"
        flag = f"--{self.key.replace('_', '-').replace('clicks', 'click')}"
        return flag if value is None else f"{flag} {value}"

    def format_keyword(self) -> str:
        """Return Python's spelling: `max_memory=`, `solver="auto"` or `network={"kind": "classes"}`."""
        section, _, key = self.key.rpartition(".")
        if self.value is None:
            return self.key if section else f"{key}="
        value = json.dumps(self.value) if isinstance(self.value, str) else self.value
        return f'{section}={{"{key}": {value}}}' if section else f"{key}={value}"


type Text = str | Template | Message


@dataclass(frozen=True, init=False)
class Message:
    """Text with unformatted options. `str` gives Python's spelling."""

    parts: tuple[str | Option, ...]

    def __init__(self, text: Text) -> None:
        object.__setattr__(self, "parts", tuple(_flatten_text(text)))

    def format(self, format_option: Callable[[Option], str]) -> str:
        return "".join(part if isinstance(part, str) else format_option(part) for part in self.parts)

    def __str__(self) -> str:
        return self.format(Option.format_keyword)

    def __repr__(self) -> str:
        return repr(str(self))


def _flatten_text(text: object, format_spec: str = "") -> Iterator[str | Option]:
    """Yield the strings and options of `text`. A template may interpolate other templates, messages and errors."""
    match text:
        case Template():
            for part in text:
                if isinstance(part, str):
                    yield part
                else:
                    yield from _flatten_text(convert(part.value, part.conversion), part.format_spec)
        case Message(parts=parts) | MrfError(message=Message(parts=parts)):
            yield from parts
        case Option():
            yield text
        case _:
            yield format(text, format_spec)


def join_text(separator: str, texts: list[Text] | list[Template]) -> Message:
    """Return the equivalent of `separator.join(texts)` that keeps the options unformatted."""
    return Message(sum((t"{separator if index else ''}{text}" for index, text in enumerate(texts)), t""))


class MrfError(Exception):
    """The base of the errors that the command line prints as one line, with no traceback."""

    def __init__(self, text: Text) -> None:
        self.message = Message(text)
        super().__init__(str(self.message))

    def __reduce__(self) -> tuple[object, ...]:
        return self._restore, self.args, vars(self)  # subclasses' constructors take other arguments than `args`

    @classmethod
    def _restore(cls, *args: object) -> Self:
        return cls.__new__(cls, *args)


class InputError(MrfError, ValueError):
    """A file, an option or a model is invalid, or exceeds a limit."""


class UnsupportedEnergyError(InputError):
    """The chosen solver cannot minimize this energy."""

    def __init__(self, solver: str, requirement: Text, alternative: str) -> None:
        super().__init__(t"solver {solver} needs {requirement}; use {Option('solver', alternative)}")


class NoSolutionError(MrfError, RuntimeError):
    """The input is well formed, but no feasible labeling was found."""


class WriteError(MrfError, RuntimeError):
    """An output could not be written. An existing file at its path is unchanged."""


def format_error(error: BaseException) -> str:
    """Return `error` as one line in the command line's spelling."""
    if isinstance(error, MemoryError):
        return "ran out of memory; lower --max-memory, or use a smaller input"
    text = error.message.format(Option.format_flag) if isinstance(error, MrfError) else str(error)
    return " ".join(text.split()) or type(error).__name__
