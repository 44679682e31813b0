"""Find the files that were installed with rewardsmith, and the command that installs one of its extras."""

import json
import shlex
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit


def shipped_folder() -> Path:
    """Return the folder with recipes/, slurm/ and train_grpo.py: in a wheel's package, or else a checkout's root."""
    package = Path(__file__).parent
    if (package / "shipped").is_dir():
        return package / "shipped"
    return package.parents[1]


def install_command(extra: str) -> str:
    """Return the pip command that adds an extra, such as `vllm`, to this installation."""
    return shlex.join(["pip", "install", *_pip_arguments(extra)])


def _pip_arguments(extra: str) -> list[str]:
    """The project is not on PyPI, so these name the path or git URL that pip recorded (PEP 610).

    Failing that, they name the packages that the extra requires.
    """
    installed = distribution("rewardsmith")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    vcs = origin.get("vcs_info")
    if vcs:
        url = url.replace("file:///", "file://localhost/")  # Older pips want a host here.
        return [f"rewardsmith[{extra}] @ {vcs['vcs']}+{url}@{vcs['commit_id']}"]

    path = Path(unquote(urlsplit(url).path))
    if url.startswith("file:") and path.exists():
        if origin.get("dir_info", {}).get("editable"):
            return ["--editable", f"{path}[{extra}]"]
        return [f"{path}[{extra}]"]

    requirements = [line for line in installed.requires or () if line.endswith(f"extra == '{extra}'")]
    return [line.partition(";")[0].strip() for line in requirements]
