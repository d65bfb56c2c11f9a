"""job.json: what a sweep knows about one of its folders, even if the job never got as far as a result."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from convsmith.config.request import key_of
from convsmith.core.files import write_json

NOTE = "job.json"


class JobNote(BaseModel):
    row: str  # shared by the jobs that differ in their seed alone
    seed: int
    command: list[str]
    sweep: str  # tells one call of a sweep from another in the same folder
    exit_code: int | None = None
    inputs: list[str] | None = None  # digests of what a task other than training reads

    @property
    def name(self) -> str:
        return f"{self.row} seed={self.seed}".strip()

    def swept_keys(self) -> list[str]:
        """Those that its -m varied, but for the seed."""
        return [key_of(override) for override in self.command if override.removeprefix("++") in self.row]


def write_note(folder: Path, note: JobNote) -> None:
    write_json(folder / NOTE, note.model_dump())


def read_note(folder: Path) -> JobNote | None:
    try:
        return JobNote.model_validate_json((folder / NOTE).read_bytes())
    except (OSError, ValidationError):
        return None
