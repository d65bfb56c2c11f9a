"""Runs of format version 2 have no fingerprint of their code: they kept each plugin's file and its hash."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from convsmith.core.fingerprint import without_docstrings
from convsmith.core.messages import UserError
from convsmith.core.plugins import plugin_digests, plugin_sources


def recorded_plugins(checkpoint: Mapping[str, Any], path: Path) -> dict[str, str]:
    """last.ckpt has their hashes, and best.ckpt lies in a run whose result has."""
    with suppress(OSError, ValueError, KeyError, RecursionError):
        if "history" not in checkpoint and path.parent.name == "checkpoints":
            return dict(json.loads((path.parents[1] / "result.json").read_bytes())["plugins"])
    return dict(checkpoint.get("history", {}).get("plugins", {}))


def changed_plugins(plugins: Sequence[str], recorded: Mapping[str, str], folder: Path, needs_all: bool) -> str:
    """The names of the run's plugins that have changed. Comments and added definitions are no change."""
    digests, sources = plugin_digests(plugins), plugin_sources(plugins)
    if needs_all and (missing := recorded.keys() - digests.keys()):
        raise UserError(f"{folder} was trained with the plugin {min(missing)}. Name it again with plugins=.")
    edited = (name for name, digest in recorded.items() if digests.get(name, digest) != digest)
    return ", ".join(name for name in edited if not _only_grew(folder / "plugins" / name, sources[name]))


def _only_grew(copy: Path, source: bytes) -> bool:
    try:
        old, new = (without_docstrings(ast.parse(text)).body for text in (copy.read_bytes(), source))
    except (OSError, SyntaxError, ValueError):
        return False
    statements = list(map(ast.dump, old))
    used = {getattr(node, "id", None) or getattr(node, "name", None) for top in old for node in ast.walk(top)}

    def is_addition(statement: ast.stmt) -> bool:
        is_new_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef) and statement.name not in used
        is_new_import = isinstance(statement, ast.Import | ast.ImportFrom) and not any(
            (name.asname or name.name) in used for name in statement.names
        )
        return (is_new_definition or is_new_import) and ast.dump(statement) not in statements

    return [ast.dump(statement) for statement in new if not is_addition(statement)] == statements
