"""Plan a launch: which nodes and GPUs train, which serve with vLLM, and the command for each."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rewardsmith.cluster.access import PASSWORD_VARIABLE, url_with_password
from rewardsmith.cluster.allocation import Allocation
from rewardsmith.cluster.parallelism import Parallelism, fill_gpus
from rewardsmith.cluster.stop_file import STOP_FILE_VARIABLE, StopFile
from rewardsmith.cluster.vllm import serve_command
from rewardsmith.errors import InputError, suggest
from rewardsmith.generation.adapters import starting_model, with_a_config
from rewardsmith.installation import shipped_folder
from rewardsmith.wording import pluralize

_SERVER_VARIABLE = "REWARDSMITH_VLLM_SERVER"
SERVER_DEADLINE_S = 1800.0
_CONFIG_FOLDERS = (Path("recipes/accelerate"), shipped_folder() / "recipes/accelerate")


@dataclass(frozen=True)
class Server:
    """A vLLM server that a launch starts before its trainer."""

    command: list[str]
    url: str
    deadline_s: float
    """How long the server may take to become ready."""
    summary: str
    tensor_parallel_size: int


@dataclass(frozen=True)
class LaunchPlan:
    """The commands of one launch. `supervisor.py` runs them."""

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
        """Return each command under a line that says what it does."""
        sections = []
        if self.server:
            sections.append(f"{self.server.summary}:\n  {shlex.join(self.server.command)}")
        sections.append(f"{self.summary}:\n  {shlex.join(self.trainer)}")
        return "\n".join(sections)


def plan_launch(
    allocation: Allocation,
    trl: Mapping[str, Any],
    given: Mapping[str, Any],
    accelerator: str | None,
    words: Sequence[str],
) -> LaunchPlan:
    """Divide an allocation between the trainer and its server, if it needs one.

    `trl` holds every TRL key, `given` those that the recipe sets, and `words` the arguments of `train`.
    """
    port = _first_port(allocation.job)
    folder = Path(trl["output_dir"]).expanduser().absolute()
    variables = [f"{STOP_FILE_VARIABLE}={_stop_file(folder, allocation.job)}"]

    server = None
    training = allocation
    if _needs_a_server(trl, given):
        server_port = given.get("vllm_server_port", port + 1)
        group_port = given.get("vllm_group_port", port + 2)
        server, training = _plan_server(allocation, trl, given, server_port)
        host = _server_host(allocation)
        # These are not overrides, which the run folder would keep beyond this allocation.
        variables.append(f"{_SERVER_VARIABLE}={host},{server_port},{group_port}")
        variables.append(f"no_proxy={host},{os.environ.get('no_proxy', '')}")
    if len(allocation.nodes) == 1 and training.gpus:
        variables.append(f"CUDA_VISIBLE_DEVICES={','.join(training.gpus)}")

    command = _trainer_command(training, accelerator, port, words)
    command = _on_nodes(allocation, list(training.nodes), [*variables, *command])
    summary = _trainer_summary(training, accelerator)
    return LaunchPlan(folder, allocation.job, _process_count(training), command, summary, server)


def server_of_this_launch() -> dict[str, Any]:
    """Return the TRL keys that lead a trainer to the server which its launch started, if it started one."""
    if _SERVER_VARIABLE not in os.environ:
        return {}
    host, port, group_port = os.environ[_SERVER_VARIABLE].split(",")
    url = url_with_password(host, int(port), os.environ.get(PASSWORD_VARIABLE, ""))
    return {"vllm_server_base_url": url, "vllm_group_port": int(group_port)}


def launcher_config(name: str) -> Path:
    """Find a config for `accelerate launch`, by its path or by its name in recipes/accelerate."""
    for file in (Path(name), *(folder / f"{name}.yaml" for folder in _CONFIG_FOLDERS)):
        if file.is_file():
            return file.absolute()
    known = sorted({file.stem for folder in _CONFIG_FOLDERS for file in folder.glob("*.yaml")})
    raise InputError(f"--accelerator: {name!r} is neither a file nor in recipes/accelerate. {suggest(name, known)}")


def _first_port(job: int | None) -> int:
    """Return the first of a launch's three ports. They depend on the job, since jobs may share a node."""
    number = os.getpid() if job is None else job
    return 20_000 + 3 * (number % 4000)


def _needs_a_server(trl: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    names_a_server = given.get("vllm_server_host") or given.get("vllm_server_base_url")
    return bool(trl["use_vllm"]) and trl["vllm_mode"] == "server" and not names_a_server


def _plan_server(
    allocation: Allocation, trl: Mapping[str, Any], given: Mapping[str, Any], port: int
) -> tuple[Server, Allocation]:
    """Put the server on the last node, or on the last GPUs of the only one. Also return what is left for training."""
    *other_nodes, node = allocation.nodes
    gpus = allocation.gpus
    parallelism = _server_parallelism(allocation, trl, given)
    size = parallelism.gpus
    host = _server_host(allocation)
    command = serve_command({**trl, "model_name_or_path": starting_model(trl)}, host, port, parallelism)
    if other_nodes:
        training = replace(allocation, nodes={name: allocation.nodes[name] for name in other_nodes})
    else:
        training = replace(allocation, gpus=gpus[:-size])
        command = [f"CUDA_VISIBLE_DEVICES={','.join(gpus[-size:])}", *command]
    replicas = f", as {parallelism.replicas} replicas" if parallelism.replicas > 1 else ""
    server = Server(
        command=_on_nodes(allocation, [node], command),
        url=f"http://{host}:{port}",
        deadline_s=given.get("vllm_server_timeout", SERVER_DEADLINE_S),
        summary=f"Serve with vLLM on {node}, on {size} of its {len(gpus)} GPUs{replicas}",
        tensor_parallel_size=parallelism.tensor,
    )
    return server, training


def _server_parallelism(allocation: Allocation, trl: Mapping[str, Any], given: Mapping[str, Any]) -> Parallelism:
    """The server fills a node of its own. On a node that it shares, it has one replica, and leaves the rest."""
    gpus = len(allocation.gpus)
    requested: int | None = given.get("vllm_tensor_parallel_size")
    has_a_node = len(allocation.nodes) > 1
    size = requested or 1
    if size > (gpus if has_a_node else gpus - 1):
        raise InputError(
            f"vllm_mode: server needs {pluralize(size, 'GPU')} on one node (vllm_tensor_parallel_size), and "
            f"more to train on, but the job has {len(allocation.nodes)} x {gpus}. Ask for more, or use "
            "vllm_mode: colocate."
        )
    return fill_gpus(
        *with_a_config(trl["model_name_or_path"], trl["model_revision"]), gpus if has_a_node else size, requested
    )


def _server_host(allocation: Allocation) -> str:
    addresses = list(allocation.nodes.values())
    return addresses[-1] if len(addresses) > 1 else "127.0.0.1"


def _process_count(training: Allocation) -> int:
    """Training has a process for each GPU, or one on each node if there are none."""
    return len(training.nodes) * max(len(training.gpus), 1)


def _trainer_command(training: Allocation, accelerator: str | None, port: int, words: Sequence[str]) -> list[str]:
    """Return what each training node runs. A lone process with the default config needs no `accelerate launch`."""
    processes = _process_count(training)
    if processes == 1 and accelerator in (None, "ddp"):
        return [sys.executable, "-m", "rewardsmith", "train", *words]
    options = {
        "--config_file": launcher_config(accelerator or "ddp"),
        "--num_machines": len(training.nodes),
        "--num_processes": processes,
        "--main_process_ip": next(iter(training.nodes.values())),
        "--main_process_port": port,
    }
    command = [sys.executable, "-m", "rewardsmith.cluster.agent"]
    for option, value in options.items():
        command += [option, str(value)]
    # torchrun reads each argument as a template, in which $$ stands for $.
    escaped = [word.replace("$", "$$") for word in words]
    return [*command, "--quiet", "-m", "rewardsmith", "train", *escaped]


def _trainer_summary(training: Allocation, accelerator: str | None) -> str:
    count = _process_count(training)
    noun = "processes" if count > 1 else "process"
    gpus = pluralize(len(training.gpus), "GPU") if training.gpus else "no GPU"
    return f"Train with {count} {noun} ({accelerator or 'ddp'}) on {','.join(training.nodes)}, {gpus} each"


def _on_nodes(allocation: Allocation, nodes: Sequence[str], command: Sequence[str]) -> list[str]:
    """Wrap a command so that it runs once on each node, with all of its cores. It may start with NAME=value words."""
    if allocation.job is None:
        return ["env", *command]
    return [
        "srun",
        f"--nodes={len(nodes)}",
        f"--ntasks={len(nodes)}",
        "--ntasks-per-node=1",
        f"--nodelist={','.join(nodes)}",
        "--whole",
        "--overlap",
        "--export=ALL",
        "--kill-on-bad-exit=1",
        "env",
        *command,
    ]


def _stop_file(folder: Path, job: int | None) -> Path:
    return folder / f".stop-{job or os.getpid()}"
