"""Reading files with short errors, and writing them so that a crash or a full disk never leaves half of one."""

import csv
import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from io import StringIO
from pathlib import Path
from typing import IO, Any

import yaml

from convsmith.core.messages import UserError, first_line

# The YAML files are beside the code in a checkout, and inside the package once it is installed.
_PACKAGE = Path(__file__).resolve().parents[1]
IS_CHECKOUT = not (_PACKAGE / "resources").is_dir()
HOME = _PACKAGE.parents[1] if IS_CHECKOUT else _PACKAGE / "resources"  # holds conf/ and experiments/

# The folders that this process holds, each with the state of its lock file.
HELD_FOLDERS: dict[Path, os.stat_result] = {}
LOCK = ".lock"
MOST_DEPTH = 32
_MOST_VALUES = 100_000


def cache_folder() -> Path:
    """All that is in it can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "convsmith").expanduser()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's refusal to write `path` into a message."""
    _require_still_held(path)
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save wraps the OSError
        if not isinstance(cause, OSError):
            raise
        reason = cause.strerror or cause
        raise UserError(f"Cannot write {path}: {reason}. Free some space or choose a writable folder.") from error


def _require_still_held(path: Path) -> None:
    """A folder under the old name may belong to another run by now."""
    for folder, lock in list(HELD_FOLDERS.items()):
        if path.is_relative_to(folder):
            with suppress(OSError):
                if os.path.samestat(lock, (folder / LOCK).stat()):
                    continue
            raise UserError(f"{folder} was moved or deleted while in use, so nothing more is written there.")


@contextmanager
def atomic(path: Path, shared: bool = False) -> Iterator[IO[bytes]]:
    """Write a sibling file, flush it to the disk and rename it over `path`. Others may write a `shared` path too."""
    partial = path.with_name(f".{path.name}{f'.{secrets.token_hex(4)}' if shared else ''}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _require_still_held(path)
            partial.replace(path)
        finally:
            with suppress(OSError, UserError):
                _require_still_held(path)
                partial.unlink()


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def write_file(path: Path, content: str | bytes, shared: bool = False) -> None:
    with atomic(path, shared) as file:
        file.write(content if isinstance(content, bytes) else content.encode(errors="backslashreplace"))


def write_json(path: Path, values: Any) -> None:
    write_file(path, json.dumps(values, indent=2, allow_nan=False) + "\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """`columns` come first, even if there are no rows."""
    columns = list(dict.fromkeys([*columns, *(key for row in rows for key in row)]))
    text = csv_lines([columns, *([row.get(column) for column in columns] for row in rows)])
    write_file(path, text if text.isascii() else "\ufeff" + text)  # Excel reads UTF-8 only after this mark


def csv_lines(rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = StringIO()
    csv.writer(buffer).writerows(map(_inert, row) for row in rows)
    return buffer.getvalue()


def _inert(value: Any) -> Any:
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


def as_written(cell: str) -> str:
    """A cell of our own CSV files, without the apostrophe that `csv_lines` may have given it."""
    return cell[1:] if cell.startswith("'") and _inert(cell[1:]) == cell else cell


def check_yaml(text: bytes, source: object) -> None:
    """Refuses YAML that would exhaust the stack or the memory. Text that is not YAML raises yaml's own errors."""
    values = 0  # with every alias expanded
    open_nodes: list[tuple[str | None, int]] = []  # each with its anchor, and the values before it
    sizes: dict[str | None, int] = {}
    # libyaml is ten times as quick, but gives up on many brackets before it has reported them.
    parser = yaml.CSafeLoader if text.count(b"[") + text.count(b"{") < 500 else yaml.SafeLoader
    for event in yaml.parse(text, parser):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
            sizes[event.anchor] = _MOST_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_nodes) > MOST_DEPTH:
            raise UserError(f"{source} is nested more than {MOST_DEPTH} deep, which is the limit.")
        if values > _MOST_VALUES:
            raise UserError(f"{source} holds more than {_MOST_VALUES:,} values with its aliases expanded.")


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if len(set(keys)) < len(keys):  # YAML would keep the last in silence
            twice = next(key for key in keys if keys.count(key) > 1)
            raise yaml.MarkedYAMLError(problem=f"{twice} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return _tag_of(kind, value, implicit)


_tag_of = lru_cache(4096)(yaml.resolver.Resolver().resolve)  # a folder's configs hold the same words again and again


def read_yaml(path: Path) -> Any:
    text = read_bytes(path)
    try:
        check_yaml(text, path)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line} is damaged, or not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is damaged, or not UTF-8 text ({first_line(error)}).") from error


def numbers_in_order(text: str) -> str:
    """A sorting key that puts 9 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)
