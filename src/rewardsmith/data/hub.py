"""List and download the files of a Hub data set, so that our own reader can read those that are text.

`datasets` can load offline only what it has converted itself. So we keep a note of each listing and download.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rewardsmith.cache import cache_folder, key_of
from rewardsmith.drafts import replacing


def list_files(name: str, config: str | None) -> tuple[dict[str, list[str]], bool]:
    """Return each split's paths or URLs, and whether a CSV file among them would name its own columns."""
    import datasets

    is_local = Path(name).is_dir()
    try:
        settings = datasets.load_dataset_builder(name, config).config
    except ConnectionError:
        known = _read_note("listing", name, config)
        if not known:
            raise
        return known, True
    by_split = {str(split): list(map(str, files)) for split, files in (settings.data_files or {}).items()}
    has_a_header = not getattr(settings, "column_names", None) and not getattr(settings, "names", None)
    if not by_split:  # Offline, `datasets` offers its own copy, which has no files.
        return _read_note("listing", name, config) or {}, True
    if (
        has_a_header
        and not is_local
        and not any(url.endswith(".parquet") for urls in by_split.values() for url in urls)
    ):
        _write_note(by_split, "listing", name, config)
    return by_split, has_a_header


def download(urls: Sequence[str]) -> list[Path]:
    """Return the local path of each URL. A URL names its commit, so an earlier download is reused."""
    paths = _read_note("download", *urls)
    if not paths or not all(Path(path).is_file() for path in paths):
        import datasets

        paths = list(map(str, datasets.DownloadManager().download(list(urls))))
        _write_note(paths, "download", *urls)
    return list(map(Path, paths))


def _note(*about: object) -> Path:
    return cache_folder() / "hub" / f"{key_of(*about)}.json"


def _read_note(*about: object) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(_note(*about).read_text())
    return None


def _write_note(content: object, *about: object) -> None:
    with suppress(OSError):  # Only an offline launch would miss it.
        _note(*about).parent.mkdir(parents=True, exist_ok=True)
        with replacing(_note(*about)) as draft:
            draft.write_text(json.dumps(content))
