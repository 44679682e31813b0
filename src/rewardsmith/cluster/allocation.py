"""The nodes and GPUs that a job has, and what it may ask of SLURM."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from rewardsmith.errors import InputError


@dataclass(frozen=True)
class Allocation:
    nodes: Mapping[str, str]
    """Each node's name in SLURM, which need not resolve, and its address."""
    gpus: tuple[str, ...]
    """Those of one node, as CUDA_VISIBLE_DEVICES names them."""
    job: int | None = None


def find_allocation() -> Allocation:
    """This SLURM job's, or else this machine."""
    if "SLURM_JOB_ID" not in os.environ:
        return Allocation({"localhost": "127.0.0.1"}, _gpus())
    names = _slurm("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    described = _slurm("scontrol", "--oneliner", "show", "node", ",".join(names))
    addresses = dict(re.findall(r"NodeName=(\S+).*? NodeAddr=(\S+)", described))
    # A job that has whole nodes is given all their GPUs, however few it asked for.
    job = os.environ["SLURM_JOB_ID"]
    asked = re.search(r"TresPerNode=\S*gpu(?::[\w.-]+)?[:=](\d+)(?![^\s,])", _slurm("scontrol", "show", "job", job))
    gpus = _gpus()[: int(asked[1]) if asked else None]
    return Allocation({name: addresses.get(name, name) for name in names}, gpus, int(job))


def imagined_allocation(nodes: int | None, gpus_per_node: int | None) -> Allocation:
    """By default, one node of 8."""
    names = [f"node{number + 1}" for number in range(nodes or 1)]
    gpus = range(8 if gpus_per_node is None else gpus_per_node)
    return Allocation({name: name for name in names}, tuple(map(str, gpus)), 0)


def is_preempted(job: int) -> bool:
    return bool(re.search(r"\bPreemptTime=\d", _slurm("scontrol", "show", "job", str(job))))


def requeue(job: int) -> bool:
    """False for a job that is ending: SLURM would bring back even one that its user has cancelled."""
    if _slurm("squeue", "--noheader", "--jobs", str(job), "--format", "%T").strip() != "RUNNING":
        return False
    _slurm("scontrol", "requeue", str(job))
    return True


def _gpus() -> tuple[str, ...]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        gpus = [name for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name not in ("", "-1", "NoDevFiles")]
    elif "SLURM_JOB_ID" in os.environ and (count := os.environ.get("SLURM_GPUS_ON_NODE")):
        gpus = list(map(str, range(int(count))))
    else:
        listed = shutil.which("nvidia-smi") and subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True)
        gpus = re.findall(r"^GPU (\d+):", listed.stdout, re.MULTILINE) if listed else []
    return tuple(gpus)


def _slurm(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(f"`{' '.join(command)}` failed: {getattr(error, 'stderr', error)}".strip()) from None
