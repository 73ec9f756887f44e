"""How an option is declared: once, for the command, Python, ``--config`` and the environment.

An option is a field of an ``Options`` class, in the ``options.py`` of offline, service or monitoring::

    seed: int = option(0, "The same seed gives the same result.")

Its annotation gives the flag's type: ``bool`` is a switch, ``Literal`` a choice, ``int`` and ``float`` are
numbers, and anything else is text. These modules import nothing heavy, so that ``--help`` is quick.
"""

import difflib
import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, replace
from datetime import date
from functools import cache
from os import PathLike
from types import MappingProxyType, NoneType, UnionType
from typing import (
    Any,
    ClassVar,
    Literal,
    Self,
    TypeAlias,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

from evenscore.core.errors import InputError, in_python_terms, listing

Favorable: TypeAlias = Literal["high", "low"]
Percent: TypeAlias = Literal["points", "fraction"]
Criterion: TypeAlias = Literal["parity", "equal-opportunity", "equalized-odds"]
Names: TypeAlias = str | Sequence[str]

MIN_GROUP_SIZE = 30
REQUIRED: Any = MISSING

_Call = TypeVar("_Call", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    """One option, as ``Options.declared`` gives it. ``option`` explains the fields."""

    default: Any
    help: str
    metavar: str | None = None
    parse: Callable[[Sequence[str]], Any] | None = None
    repeat: bool = False
    low: float | None = None
    high: float | None = None
    flag: str = ""
    variable: str = ""
    python_only: bool = False
    name: str = ""
    annotation: Any = Any
    heading: str = ""

    @property
    def kind(self) -> Any:
        """The annotation, without its ``| None``."""
        is_union = get_origin(self.annotation) in (Union, UnionType)
        kinds = [kind for kind in get_args(self.annotation) if kind is not NoneType]
        return kinds[0] if is_union and len(kinds) == 1 else self.annotation

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()

    def check(self, value: Any) -> None:
        if value is None and self.default is None:
            return
        if self.choices and value not in self.choices:
            raise InputError(f"{self.flag} is {value!r}. Choose from {listing(self.choices)}.")
        if self.kind in (int, float) and not hasattr(value, "__float__"):
            raise InputError(f"{self.flag} is {value!r}. Give a number.")
        if self.low is not None and not value >= self.low:
            raise InputError(f"{self.flag} is {value}. It must be {self.low:,} or more.")
        if self.high is not None and not value <= self.high:
            raise InputError(f"{self.flag} is {value}. It must be {self.high:,} or less.")

    def texts(self, value: Any) -> list[str]:
        """Spell a value as it is typed after the flag, with one text for each use of the flag."""
        if not isinstance(value, dict):
            items = _strings(value)
        elif self.parse:
            items = [f"{key}={','.join(_strings(own))}" for key, own in value.items()]
        else:
            items = [f"{key}={text}" for key, own in value.items() for text in _strings(own)]
        return items if self.repeat or not items else [",".join(items)]


def option(default: Any, help: str, metavar: str | None = None, **details: Any) -> Any:
    """Declare an option. ``default`` may be ``REQUIRED``, and ``metavar`` follows the flag in the help.

    ``help`` is one or two sentences, of which the manual has the first. It names other options by their
    flags, which become keywords in Python's help. Among the ``details``, ``parse`` turns the texts of every
    use of the flag into the value, or raises ``ValueError``. ``repeat`` gives each item a flag of its own, in
    place of a list with commas. ``low`` and ``high`` are the limits of a number. ``flag`` and ``variable``
    replace the spellings that are made from the name. ``python_only`` gives it no flag.
    """
    return field(default=default, metadata={"option": Option(default, help, metavar, **details)})


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
class Options:
    """A frozen dataclass of options. A topic has a ``heading``, and a command inherits from its topics.

    With ``environment``, the command also reads the class's own options from ``EVENSCORE_*`` variables.
    """

    _heading: ClassVar[str]
    _environment: ClassVar[bool]

    def __init_subclass__(cls, heading: str = "More options", environment: bool = False) -> None:
        cls._heading, cls._environment = heading, environment
        dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    @cache
    def declared(cls) -> Mapping[str, Option]:
        """Give the options by name: the class's own, and then those of each topic in turn."""
        found: dict[str, Option] = {}
        for topic in (base for base in cls.__mro__ if Options in base.__mro__[1:]):
            for name, annotation in inspect.get_annotations(topic).items():
                each = vars(topic)["__dataclass_fields__"].get(name)
                if name not in found and each and (own := each.metadata.get("option")):
                    flag = own.flag or f"--{name.replace('_', '-')}"
                    variable = f"EVENSCORE_{flag[2:].replace('-', '_').upper()}" * vars(topic)["_environment"]
                    found[name] = replace(
                        own,
                        name=name,
                        annotation=annotation,
                        flag=flag,
                        variable=own.variable or variable,
                        heading=vars(topic)["_heading"],
                    )
        return MappingProxyType(found)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """Check a caller's keywords, fill in the defaults, and remember which were given."""
        declared = cls.declared()
        for name, value in keywords.items():
            if name not in declared:
                advice = "".join(
                    f" Did you mean {own!r}?" for own in difflib.get_close_matches(name, declared, 1)
                )
                raise TypeError(f"Got an unexpected keyword argument {name!r}.{advice}")
            declared[name].check(value)
        for name, each in declared.items():
            if each.default is REQUIRED and name not in keywords:
                raise TypeError(f"Missing the keyword argument {name!r}. {in_python_terms(each.help)}")
        options = cls(**keywords)
        object.__setattr__(options, "_given", tuple(keywords))
        return options

    @property
    def given(self) -> dict[str, Any]:
        """The keywords that were passed to ``of``, and any other option that is not at its default."""
        passed = vars(self).get("_given", ())
        values = {name: getattr(self, name) for name in self.declared()}
        return {
            name: value
            for name, value in values.items()
            if name in passed or value is not self.declared()[name].default
        }

    def given_for(self, topic: "type[Options]") -> dict[str, Any]:
        return {name: value for name, value in self.given.items() if name in topic.declared()}

    def stored(self) -> dict[str, Any]:
        """Give the ``given`` options as JSON values, for ``of``. Objects, such as a model, are left out."""
        plain = {name: _plain(value) for name, value in self.given.items()}
        return {name: value for name, value in plain.items() if value is not MISSING}

    def arguments(self) -> list[str]:
        """Spell the ``stored`` options as the words of a command, for ``shlex.join``."""
        words = []
        for name, value in self.stored().items():
            each = self.declared()[name]
            if each.python_only or value is None:
                continue
            if not isinstance(each.default, bool) or isinstance(value, dict):
                words += [word for text in each.texts(value) for word in (each.flag, text)]
            elif bool(value) != each.default:
                words.append(each.flag if value else f"--no-{each.flag[2:]}")
        return words


def takes(kind: type[Options]) -> Callable[[_Call], _Call]:
    """Have ``help`` list the options of a call: all of them for ``**keywords``, or else those it names."""

    def decorate(call: _Call) -> _Call:
        signature = inspect.signature(call)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        shown = [each for name, each in kind.declared().items() if name in signature.parameters]
        if len(own) < len(signature.parameters):
            shown = list(kind.declared().values())
            added = [_parameter(each) for each in shown if each.name not in signature.parameters]
            call.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        heading = "\nOther Parameters\n----------------"
        call.__doc__ = "\n".join([inspect.getdoc(call) or "", heading, *map(_entry, shown)])
        return call

    return decorate


def _parameter(each: Option) -> inspect.Parameter:
    default = inspect.Parameter.empty if each.default is REQUIRED else each.default
    return inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=default)


def _entry(each: Option) -> str:
    kind = inspect.formatannotation(each.kind).replace("collections.abc.", "").replace("pathlib.", "")
    default = "" if each.default is REQUIRED else f", default {each.default!r}"
    text = textwrap.fill(in_python_terms(each.help), 100, initial_indent="    ", subsequent_indent="    ")
    return f"{each.name} : {kind}{default}\n{text}"


def _plain(value: Any) -> Any:
    """Give a value as JSON holds it, or ``MISSING`` if it cannot."""
    if hasattr(value, "tolist"):  # A NumPy number or array, or a pandas index.
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, PathLike | date):
        return str(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | range):
        items = list(map(_plain, value))
        return MISSING if MISSING in items else items
    return MISSING


def _strings(value: Any) -> list[str]:
    return list(map(str, value if isinstance(value, list) else [value]))


def comma_list(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())


def name_value_pairs(texts: Iterable[str]) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in comma_list(texts)]
    if not all(name for name, _, _ in pairs):
        raise ValueError("A name is missing.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def number_pair(texts: Sequence[str]) -> tuple[float, float]:
    first, second = map(float, texts[-1].split(","))
    return first, second


class PickleOption(Options, heading="The model", environment=True):
    allow_pickle: bool = option(
        False, "Load a pickle or joblib model, which runs code, so use only files that you trust."
    )


class JsonLogsOption(Options, environment=True):
    json_logs: bool = option(False, "Write the process's own log as JSON lines.")


def _separator(texts: Sequence[str]) -> str:
    return "\t" if texts[-1] in ("tab", "\\t") else texts[-1]


class ReadOptions(Options, heading="Reading the file"):
    separator: str | None = option(
        None,
        "What separates the fields, if the file leaves a doubt, such as ';' or a tab.",
        "CHAR|tab",
        parse=_separator,
    )
    decimal: str | None = option(
        None, "The decimal mark, if the file leaves a doubt. The other mark separates thousands.", "[.|,]"
    )
    encoding: str = option("utf-8", "The encoding of the text, such as cp1252.", "NAME")
    skip_rows: int | None = option(None, "Lines above the header, if the file leaves a doubt.", low=0)
    sheet: str | None = option(None, "The worksheet to read, if there are several.", "NAME")
    missing: Any = option(
        (),
        "A word or number that means a missing value, in every column or, as in income=-9, in one.",
        "[COL=]WORD",
        repeat=True,
    )
    percent: Percent | None = option(
        None, "Whether the model takes 15% as 15 or as 0.15, if its splits do not show that."
    )
    categorical: Sequence[str] = option(
        (), "Columns that hold categories, though they look like numbers.", "COL,COL", parse=comma_list
    )
    columns: Sequence[str] = option(
        (), "The names of the columns in order, for a file without a header.", "COL,COL", parse=comma_list
    )
