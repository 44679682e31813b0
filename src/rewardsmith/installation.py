"""Where this copy of rewardsmith came from, and what came with it."""

import json
import shlex
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit


def shipped_folder() -> Path:
    """It holds recipes/, slurm/ and train_grpo.py: inside the package of a wheel, or else at the checkout's root."""
    package = Path(__file__).parent
    return package / "shipped" if (package / "shipped").is_dir() else package.parents[1]


def install_command(extra: str) -> str:
    """The project is not on PyPI, so the command names the path or git URL that pip recorded (PEP 610)."""
    own = distribution("rewardsmith")
    origin = json.loads(own.read_text("direct_url.json") or "{}")
    path = Path(unquote(urlsplit(origin.get("url", "")).path))
    if vcs := origin.get("vcs_info"):
        url = origin["url"].replace("file:///", "file://localhost/")  # Older pips want a host here.
        words = [f"rewardsmith[{extra}] @ {vcs['vcs']}+{url}@{vcs['commit_id']}"]
    elif origin.get("url", "").startswith("file:") and path.exists():
        words = ["--editable"] * origin.get("dir_info", {}).get("editable", False) + [f"{path}[{extra}]"]
    else:
        words = [each.partition(";")[0].strip() for each in own.requires or () if each.endswith(f"extra == '{extra}'")]
    return shlex.join(["pip", "install", *words])
