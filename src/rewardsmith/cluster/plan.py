"""Which command runs on which nodes."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardsmith.cluster.allocation import Allocation
from rewardsmith.cluster.stop_file import STOP_FILE_VARIABLE, StopFile
from rewardsmith.cluster.vllm import serve_command, widest_split
from rewardsmith.errors import InputError, suggest
from rewardsmith.installation import shipped_folder

_SERVER_VARIABLE = "REWARDSMITH_VLLM_SERVER"
_SERVER_DEADLINE_S = 1800.0
_CONFIG_FOLDERS = (Path("recipes/accelerate"), shipped_folder() / "recipes/accelerate")


@dataclass(frozen=True)
class Server:
    command: list[str]
    url: str
    deadline_s: float
    summary: str


@dataclass(frozen=True)
class LaunchPlan:
    folder: Path
    job: int | None
    processes: int
    trainer: list[str]
    summary: str
    server: Server | None

    @property
    def stop_file(self) -> StopFile:
        return StopFile(_stop_file(self.folder, self.job))

    def describe(self) -> str:
        parts = [(self.server.summary, self.server.command)] if self.server else []
        return "\n".join(
            f"{title}:\n  {shlex.join(command)}" for title, command in [*parts, (self.summary, self.trainer)]
        )


def plan_launch(
    allocation: Allocation,
    trl: Mapping[str, Any],
    given: Mapping[str, Any],
    accelerator: str | None,
    words: Sequence[str],
) -> LaunchPlan:
    """`trl` holds every TRL key, `given` those that the recipe sets, and `words` the arguments of `train`."""
    nodes, gpus, server = list(allocation.nodes), allocation.gpus, None
    # Jobs that share a node must not share ports.
    port = 20_000 + 3 * ((os.getpid() if allocation.job is None else allocation.job) % 4000)
    folder = Path(trl["output_dir"]).expanduser().absolute()
    variables = [f"{STOP_FILE_VARIABLE}={_stop_file(folder, allocation.job)}"]
    has_own_server = given.get("vllm_server_host") or given.get("vllm_server_base_url")
    if trl["use_vllm"] and trl["vllm_mode"] == "server" and not has_own_server:
        server_port = given.get("vllm_server_port", port + 1)
        server, host, nodes, gpus = _place_server(allocation, trl, given, server_port)
        # Not as overrides, which the run folder would keep beyond this allocation.
        variables.append(f"{_SERVER_VARIABLE}={host},{server_port},{given.get('vllm_group_port', port + 2)}")
        variables.append(f"no_proxy={host},{os.environ.get('no_proxy', '')}")
    if len(allocation.nodes) == 1 and gpus:
        variables.append(f"CUDA_VISIBLE_DEVICES={','.join(gpus)}")

    processes = len(nodes) * max(len(gpus), 1)
    if processes == 1 and accelerator in (None, "ddp"):
        command = [sys.executable, "-m", "rewardsmith", "train", *words]
    else:
        options = {
            "--config_file": launcher_config(accelerator or "ddp"),
            "--num_machines": len(nodes),
            "--num_processes": processes,
            "--main_process_ip": allocation.nodes[nodes[0]],
            "--main_process_port": port,
        }
        command = [
            sys.executable,
            "-m",
            "rewardsmith.cluster.agent",
            *(str(word) for option in options.items() for word in option),
        ]
        # torchrun reads each argument as a template, in which $$ stands for $.
        command += ["--quiet", "-m", "rewardsmith", "train", *(word.replace("$", "$$") for word in words)]
    each = f"{len(gpus)} GPU{'s' * (len(gpus) > 1)}" if gpus else "no GPU"
    count = f"{processes} process{'es' * (processes > 1)}"
    summary = f"Train with {count} ({accelerator or 'ddp'}) on {','.join(nodes)}, {each} each"
    return LaunchPlan(
        folder, allocation.job, processes, _on(allocation, nodes, [*variables, *command]), summary, server
    )


def server_of_this_launch() -> dict[str, Any]:
    """In a trainer: the TRL keys that lead to the server which its plan started, if any."""
    if _SERVER_VARIABLE not in os.environ:
        return {}
    host, port, group_port = os.environ[_SERVER_VARIABLE].split(",")
    return {"vllm_server_host": host, "vllm_server_port": int(port), "vllm_group_port": int(group_port)}


def launcher_config(name: str) -> Path:
    """One of recipes/accelerate by its name, or any file."""
    for file in (Path(name), *(folder / f"{name}.yaml" for folder in _CONFIG_FOLDERS)):
        if file.is_file():
            return file.absolute()
    known = sorted({file.stem for folder in _CONFIG_FOLDERS for file in folder.glob("*.yaml")})
    raise InputError(f"--accelerator: {name!r} is neither a file nor in recipes/accelerate. {suggest(name, known)}")


def _place_server(
    allocation: Allocation, trl: Mapping[str, Any], given: Mapping[str, Any], port: int
) -> tuple[Server, str, list[str], tuple[str, ...]]:
    """On the last node, or on the last GPUs of the only one. Also return its host, and the trainer's nodes and GPUs."""
    (*others, node), gpus = allocation.nodes, allocation.gpus
    size = given.get("vllm_tensor_parallel_size") or (widest_split(trl, len(gpus)) if others else 1)
    if size > len(gpus) - (not others):
        raise InputError(
            f"vllm_mode: server needs {size} GPU{'s' * (size > 1)} on one node (vllm_tensor_parallel_size), and "
            f"more to train on, but the job has {len(allocation.nodes)} x {len(gpus)}. Ask for more, or use "
            "vllm_mode: colocate."
        )
    host = allocation.nodes[node] if others else "127.0.0.1"
    command = [] if others else [f"CUDA_VISIBLE_DEVICES={','.join(gpus[-size:])}"]
    command = _on(allocation, [node], command + serve_command(trl, host, port, size))
    summary = f"Serve with vLLM on {node}, on {size} of its {len(gpus)} GPUs"
    server = Server(command, f"http://{host}:{port}", given.get("vllm_server_timeout", _SERVER_DEADLINE_S), summary)
    return server, host, others or [node], gpus if others else gpus[:-size]


def _on(allocation: Allocation, nodes: Sequence[str], command: Sequence[str]) -> list[str]:
    """One task on each node, with all of its cores."""
    if allocation.job is None:
        return ["env", *command]
    counts = [f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}", "--ntasks-per-node=1", f"--nodelist={','.join(nodes)}"]
    return [
        "srun",
        *counts,
        "--whole",
        "--overlap",
        "--export=ALL",
        "--kill-on-bad-exit=1",
        "env",
        *command,
    ]


def _stop_file(folder: Path, job: int | None) -> Path:
    return folder / f".stop-{job or os.getpid()}"
