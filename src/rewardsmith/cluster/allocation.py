"""Find the nodes and GPUs that a job has, and ask SLURM about the job or to requeue it."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from rewardsmith.errors import InputError

_NODE_AND_ADDRESS = re.compile(r"NodeName=(\S+).*? NodeAddr=(\S+)")
_GPUS_PER_NODE = re.compile(r"TresPerNode=\S*gpu(?::[\w.-]+)?[:=](\d+)(?![^\s,])")
_NO_DEVICE = ("", "-1", "NoDevFiles")


@dataclass(frozen=True)
class Allocation:
    """The nodes and GPUs that a launch may use."""

    nodes: Mapping[str, str]
    """Each node's name in SLURM, which need not resolve, and its address."""
    gpus: tuple[str, ...]
    """The GPUs of one node, as CUDA_VISIBLE_DEVICES names them."""
    job: int | None = None
    """The SLURM job's id, or None outside SLURM."""


def find_allocation() -> Allocation:
    """Return this SLURM job's allocation, or else this machine."""
    if "SLURM_JOB_ID" not in os.environ:
        return Allocation({"localhost": "127.0.0.1"}, visible_gpus())
    names = _slurm("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    described = _slurm("scontrol", "--oneliner", "show", "node", ",".join(names))
    addresses = dict(_NODE_AND_ADDRESS.findall(described))
    nodes = {name: addresses.get(name, name) for name in names}

    job = os.environ["SLURM_JOB_ID"]
    requested = _GPUS_PER_NODE.search(_slurm("scontrol", "show", "job", job))
    gpus = visible_gpus()
    if requested:  # A job that has whole nodes is given all their GPUs, however few it asked for.
        gpus = gpus[: int(requested[1])]
    return Allocation(nodes, gpus, int(job))


def imagined_allocation(nodes: int | None, gpus_per_node: int | None) -> Allocation:
    """Make up a SLURM allocation, to plan for a job that does not exist yet. The default is one node of 8 GPUs."""
    if gpus_per_node is None:
        gpus_per_node = 8
    names = [f"node{number + 1}" for number in range(nodes or 1)]
    return Allocation({name: name for name in names}, _numbered_gpus(gpus_per_node), job=0)


def is_preempted(job: int) -> bool:
    return bool(re.search(r"\bPreemptTime=\d", _slurm("scontrol", "show", "job", str(job))))


def requeue(job: int) -> bool:
    """Requeue a job, or return False if it is ending: SLURM would bring back even one that its user has cancelled."""
    if _slurm("squeue", "--noheader", "--jobs", str(job), "--format", "%T").strip() != "RUNNING":
        return False
    _slurm("scontrol", "requeue", str(job))
    return True


def visible_gpus() -> tuple[str, ...]:
    """Return this node's GPUs, according to CUDA's variable, or else SLURM's, or else nvidia-smi."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        names = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        return tuple(name for name in names if name not in _NO_DEVICE)
    if "SLURM_JOB_ID" in os.environ and os.environ.get("SLURM_GPUS_ON_NODE"):
        return _numbered_gpus(int(os.environ["SLURM_GPUS_ON_NODE"]))
    if not shutil.which("nvidia-smi"):
        return ()
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True)
    return tuple(re.findall(r"^GPU (\d+):", listed.stdout, re.MULTILINE))


def _numbered_gpus(count: int) -> tuple[str, ...]:
    return tuple(str(number) for number in range(count))


def _slurm(*command: str) -> str:
    """Run a SLURM command, and return its output."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(f"`{' '.join(command)}` failed: {getattr(error, 'stderr', error)}".strip()) from None
