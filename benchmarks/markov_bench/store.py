"""A results folder: one file for each finished run, named by its key, and a manifest of the latest experiment."""

import json
from pathlib import Path
from typing import Any

from markov_bench.running.record import Record
from markov_gym.archive import PathLike, atomic_file, read_archive, write_archive

FORMAT_VERSION = 1
MANIFEST = "experiment.json"


class Store:
    """Every file is written whole and then renamed, and a key fixes a file's content, so writers need no lock."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self._records: dict[str, Record] = {}

    def get(self, key: str) -> Record | None:
        """The run with this key, or None if it is missing or damaged and so has to be run."""
        if key not in self._records:
            try:
                _, facts, arrays = read_archive(self._path(key), "run", FORMAT_VERSION)
                self._records[key] = Record(**facts, measures=arrays["measures"], policies=arrays["policies"])
            except (FileNotFoundError, ValueError):
                return None
        return self._records[key]

    def put(self, key: str, record: Record) -> None:
        facts = record._asdict()
        arrays = {name: facts.pop(name) for name in ("measures", "policies")}
        write_archive(self._path(key), "run", FORMAT_VERSION, facts, arrays)
        self._records[key] = record

    def _path(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.npz"

    def write(self, name: str, content: str | bytes) -> None:
        with atomic_file(self.folder / name) as file:
            file.write(content.encode() if isinstance(content, str) else content)

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        self.write(MANIFEST, json.dumps({"format": FORMAT_VERSION} | manifest, indent=1))

    def read_manifest(self) -> dict[str, Any]:
        path = self.folder / MANIFEST
        if not path.is_file():
            raise ValueError(f"{self.folder} holds no results. Make some with: markov-gym bench --out {self.folder}")
        try:
            manifest: dict[str, Any] = json.loads(path.read_bytes())
            newer = manifest.pop("format") > FORMAT_VERSION
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ValueError(f"{path} is damaged. Run the benchmark again; its finished runs are reused.") from None
        if newer:
            raise ValueError(f"{path} is in a newer format than this release reads. Upgrade markov-gym.")
        return manifest
