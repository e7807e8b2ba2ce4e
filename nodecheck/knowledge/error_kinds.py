"""The kinds of error line in a job's log: how to tell each, what it means, and what to do."""

from dataclasses import dataclass
from enum import IntEnum


class Role(IntEnum):
    """How likely an error is to be where a failure began, the most likely first."""

    ROOT = 0  # it says what is wrong on its own host
    PEER = 1  # it is about a peer or the path to it, and also follows when that peer dies
    AMBIENT = 2  # any program may log it and go on: it counts only in a job that failed
    ECHO = 3  # it follows from another error
    WARNING = 4  # the job may go on
    HARMLESS = 5


@dataclass(frozen=True)
class Kind:
    name: str
    role: Role
    pattern: str
    cause: str = "job-failed"
    meaning: str = ""
    advice: str = ""
    of_host: bool = False  # the host that logs it has the fault, as against the program or a peer

    @property
    def echo(self) -> bool:
        return self.role >= Role.ECHO

    @property
    def numbered(self) -> bool:
        """Only a number tells it from others."""
        return self.name.startswith(("completion", "exit", "connect"))


def _completion(codes: str) -> str:
    return rf"Got completion.{{0,120}}?(?:with error |status=(?:\w+\()?)(?:{codes})\b"


def _cuda(messages: str) -> str:
    return rf"(?:CUDA error|Cuda failure|CUDA failure).{{0,40}}(?:{messages})"


def _ended(signals: str, names: str) -> str:
    """As torchrun, DeepSpeed, torch.multiprocessing, mpirun and srun say that a signal ended a rank."""
    return (
        rf"(?:failed \(exitcode: |exitcode +: |exits with return code = )-(?:{signals})\b"
        rf"|exited on signal (?:{signals})\b|(?:terminated with signal |srun: error: \S+ tasks? [\d,-]+: )(?:{names})"
    )


_INFO = "Run again with NCCL_DEBUG=INFO, and give nodecheck the logs of all hosts."
_DMESG = "On the host: sudo dmesg -T | nodecheck diagnose -"
_RUN = "nodecheck run -w {hosts}"
_ACS = (
    "On the host: sudo lspci -vvv | nodecheck diagnose -\n"
    "Turn ACS off on bare metal; in a virtual machine, turn ATS on. NCCL_NET_GDR_LEVEL=LOC only hides the fault."
)
_MEMLOCK = (
    "Check the limit under the job's own launcher: srun bash -c 'ulimit -l'. It must be unlimited: "
    "LimitMEMLOCK=infinity for slurmd, --ulimit memlock=-1 for Docker."
)
_SHM = "Enlarge /dev/shm: --shm-size=16g for Docker, an emptyDir with medium: Memory for Kubernetes."
_SOCKETS = f"With all the job's hosts, this names the firewall, route or interface: {_RUN} --only net"
_RENDEZVOUS = "Give every node the same MASTER_ADDR and MASTER_PORT, and read the first node's log."

_ANY_ERROR = (
    r"""(?<![\w='"./-])(?:ERROR|FATAL|CRITICAL)(?![\w='"./-])"""
    r"|(?:^|[:\]] +)(?:[Ee]rror|[Ff]atal)(?:: | while | [\w ]{0,20}: )"
    r"|^\[[EF]\d{0,4} \S|Segmentation fault|\(core dumped\)|^Killed$|: +\d+ Killed |command not found"
    r"|Assertion .{1,200} failed|Check failed: |^Exception in thread |^Aborted$|Bus error|Illegal instruction$"
    r"|what\(\): +\S|^Exception: "
)
# Lines of scripts, and of the kernel, which has a reader of its own.
_NOT_A_JOBS = (
    r"\s*#|.{0,200}\b(?:echo|printf|grep) |.{0,100}(?:kernel: |NVRM: |\[tid )"
    r"|\s*(?:<\d>)?\[(?: *\+?\d{1,9}\.\d{6}|\w{3} \w{3} +\d+ [\d:]{8} \d{4}|\w{3} ?\d+ \d\d:\d\d)\] (?!\[)"
    r"|kern *:|\d+,\d+,\d+,|[\d-]{10}T[\d:]{8},\d{6}"
)

# A line is of the first kind that it matches.
_KINDS = (
    Kind("verbs-absent", Role.HARMLESS, r"WARN (?:Failed to open lib(?:ibverbs|mlx5)|NET/IB ?: No device found)"),
    Kind(
        "efa-absent",
        Role.HARMLESS,
        r"NET/OFI (?:Only EFA provider|aws-ofi-nccl initialization failed|No eligible providers|Failed to initialize"
        r"|OFI fi_getinfo\(\) call failed)",
        meaning="The `NET/OFI` warnings say that the plugin found no EFA, which is harmless on an instance without it. "
        "On one with it, `fi_info -p efa` must work where the job runs: a container needs /dev/infiniband.",
    ),
    Kind(
        "client-reregister",
        Role.HARMLESS,
        r"async (?:error )?event.{0,60}(?:client ?re-?regist|port active|GID table change)",
        meaning="An asynchronous event such as `client reregistration` only says that the subnet manager spoke.",
    ),
    Kind(
        "reverse-lookup",
        Role.HARMLESS,
        r"hostname of the client socket cannot be retrieved"
        r"|c10d.{0,200}(?:Address family not supported|The IPv6 network)",
        meaning="c10d's complaints of a client's host name or of IPv6 are harmless: it goes on by IPv4 address.",
    ),
    Kind(
        "shutdown",
        Role.HARMLESS,
        r"has failed to shutdown the rendezvous|\[Service thread\] Accept failed",
        meaning="`failed to shutdown the rendezvous` and `Accept failed` come as ranks leave at different times.",
    ),
    Kind(
        "not-destroyed",
        Role.HARMLESS,
        r"process group has NOT been destroyed|destroy_process_group\(\) was not called",
        meaning="The warning that the process group was not destroyed comes as a program ends, and is never why it "
        "did. torch.distributed.destroy_process_group() at the end silences it.",
    ),
    Kind("launcher-summary", Role.HARMLESS, r"^ {0,8}(?:host +: \S+$|rank +: \d+ \(local_rank|Root Cause \(first)"),
    Kind(
        "timeout",
        Role.PEER,
        r"Watchdog caught collective|Rank \d+\] Watchdog(?: ca| c$|$)",  # it may be wrapped
        "collective-timeout",
        "a collective timed out",
        _INFO,
    ),
    Kind("progress", Role.ECHO, r"ast enqueued (?:NCCL )?work: \d"),
    Kind(
        "watchdog-stuck",
        Role.PEER,
        r"watchdog got stuck for \d+ seconds",
        "collective-timeout",
        "PyTorch's watchdog itself hung: a CUDA or NCCL call blocked, or a thread held the GIL",
        "While it hangs, see where: py-spy dump --native --pid PID",
    ),
    Kind(
        "interface-absent",
        Role.ROOT,
        r"no socket interface found|No usable listening interface|NET/Socket : no interface found"
        r"|Unable to find address for: ",
        "nccl-interface-absent",
        "NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME names no interface that is up and has an address",
        "Unset it, or set it to an interface that `ip -br addr` shows on every host.",
        of_host=True,
    ),
    Kind(
        "duplicate-gpu",
        Role.ROOT,
        r"Duplicate GPU detected|Ranks are using the same GPU",
        "nccl-duplicate-gpu",
        "two ranks use one GPU (a number after `CUDA device` is a bus id, not an index)",
        'Before any collective: torch.cuda.set_device(int(os.environ["LOCAL_RANK"])). Start no more ranks than GPUs.',
    ),
    Kind(
        "version-mismatch",
        Role.ROOT,
        r"Mismatched NCCL version|with family \d+ is neither AF_INET",
        "nccl-version-differs",
        "the ranks seem to load different versions of NCCL",
        "Compare on every host: python -c 'import torch; print(torch.cuda.nccl.version())'; pip list | grep nccl",
    ),
    Kind(
        "wrong-type",
        Role.ROOT,
        r"wrong type \d+ != \d+",
        "nccl-transport-differs",
        "one end of a connection chose RDMA and the other TCP",
        "Find the host that logs `Using network Socket` under NCCL_DEBUG=INFO, and repair its RDMA.",
    ),
    Kind(
        "world-mismatch",
        Role.ROOT,
        r"Bootstrap Root : mismatch|has already checked in",
        "nccl-ranks-disagree",
        "the ranks disagree on the world size, or two have the same rank",
        "Print RANK and WORLD_SIZE in every process; give each node its own --node-rank.",
    ),
    Kind(
        "truncated",
        Role.ROOT,
        r"[Mm]essage truncated ?:|collective mismatch error|Detected mismatch between collectives",
        "nccl-ranks-disagree",
        "the ranks differ in their calls, their NCCL versions or their NCCL settings",
        f"{_RUN} --level quick compares versions and settings; TORCH_DISTRIBUTED_DEBUG=DETAIL compares the calls.",
    ),
    Kind(
        "models-differ",
        Role.ROOT,
        r"Error: (?:DDP expects same model across all ranks|.{0,200}appears not to match \w+ of the same param)",
        "nccl-ranks-disagree",
        "the ranks built different models. If one is said to have 0 parameters, their first collective failed instead",
        "Print the number of parameters on each rank before DDP wraps the model. If they agree: " + _RUN,
    ),
    Kind(
        "ddp-gradients",
        Role.ROOT,
        r"Error: Expected to (?:have finished reduction in the prior|mark a variable ready only once)",
        meaning="DDP got no gradient for a parameter, or got it twice. That is the program's fault, not the cluster's",
        advice="TORCH_DISTRIBUTED_DEBUG=DETAIL names it. Freeze an unused one, or set find_unused_parameters=True; "
        "with checkpointing, set use_reentrant=False.",
    ),
    Kind(
        "shm-removed",
        Role.ROOT,
        r"SemLock\._rebuild|unlink shared memory \S+ failed|could not unlink the shared memory file",
        "remove-ipc",
        "files in /dev/shm vanished under the job, as when systemd-logind clears them at a logout",
        "As root, set RemoveIPC=no in /etc/systemd/logind.conf; or: loginctl enable-linger $USER",
        of_host=True,
    ),
    Kind(
        "shm-attach",
        Role.PEER,
        r"Error while attaching to shared memory segment",
        "shm-too-small",
        "a rank cannot open another's segment: /dev/shm is full, was cleared, or is not shared between containers",
        _SHM,
    ),
    Kind(
        "shm-full",
        Role.ROOT,
        r"failed to extend /dev/shm|creating shared memory segment|posix_fallocate failed"
        r"|is killed by signal: Bus error|Unexpected bus error encountered in worker"
        r"|unable to (?:write to file|allocate shared memory\(shm\) for file) </torch_",
        "shm-too-small",
        "/dev/shm is full",
        _SHM,
        of_host=True,
    ),
    Kind(
        "registration",
        Role.ROOT,
        r"NET/OFI Unable to register memory|Call to ibv_reg_\w+ failed with error (?:Bad address|Invalid argument)",
        "rdma-registration-failed",
        "the adapter could not register GPU memory",
        "On EFA, upgrade the EFA installer to 1.29 or later, or set FI_EFA_SET_CUDA_SYNC_MEMOPS=0. "
        "On InfiniBand and RoCE, reload nvidia-peermem (root).",
        of_host=True,
    ),
    Kind(
        "memlock",
        Role.ROOT,
        r"Call to ibv_(?:reg_mr\w*|create_qp|create_cq) failed",
        "memlock-limit",
        "RDMA could not lock memory, most often for the locked-memory limit",
        _MEMLOCK,
        of_host=True,
    ),
    Kind(
        "gid-invalid",
        Role.ROOT,
        r"ibv_modify_qp failed.{0,20}(?:Invalid argument|No data available|No such device)",
        "nccl-gid-index-wrong",
        "the adapter refused the RoCE address (GID) in use",
        "Unset NCCL_IB_GID_INDEX from NCCL 2.21 on. To find the right one: show_gids | nodecheck diagnose -",
        of_host=True,
    ),
    Kind(
        "no-route",
        Role.ROOT,
        r"Call to ibv_modify_qp failed",
        "rdma-peer-unreachable",
        "two adapters could not be connected: no route between their rails, or a wrong GID",
        f"If NCCL_CROSS_NIC=0 cures it, the rails cannot reach each other. To try each: {_RUN} --level deep",
    ),
    Kind(
        "link-types",
        Role.ROOT,
        r"only one link type",
        "rdma-mixed-link-layers",
        "NCCL took both InfiniBand and RoCE ports",
        "Name the compute ports alone in NCCL_IB_HCA, with a leading `=`.",
    ),
    Kind(
        "completion-protection",
        Role.ROOT,
        _completion("4"),
        "acs-on",
        "the adapter was refused access to GPU memory, which is most often PCIe ACS or the IOMMU",
        _ACS,
        of_host=True,
    ),
    Kind(
        "completion-retries",
        Role.PEER,
        _completion("12"),
        "rdma-peer-unreachable",
        "the peer did not acknowledge. At the start, suspect the GID, the route or the MTU; later, a link or the peer",
        f"Read the peer's log and kernel log first. Then: {_RUN}",
    ),
    Kind("completion-flush", Role.ECHO, _completion("5")),
    Kind(
        "completion-refused",
        Role.PEER,
        _completion("1|2|9|10|11|13"),
        "rdma-transfer-failed",
        "a request was refused: the hosts may differ in MTU or NCCL settings, or the peer has ACS on or had died",
        f"Read the peer's log first. Then compare the hosts: {_RUN} --level quick",
    ),
    Kind(
        "completion-other",
        Role.PEER,
        r"Got completion",
        "rdma-transfer-failed",
        "an RDMA transfer failed",
        f"Read the kernel logs of both ends. Then: {_RUN}",
    ),
    Kind(
        "ofi-transfer",
        Role.PEER,
        r"NET/OFI Request \S+ completed with error",
        "rdma-transfer-failed",
        "a libfabric transfer failed. At the start on EFA, suspect the security group; later, a link or the peer",
        "The security group must allow all traffic from and to itself. Else read the peer's log and kernel log.",
    ),
    Kind(
        "ofi-setup",
        Role.ROOT,
        r"WARN NET/OFI (?:Couldn't (?:open|allocate|enable|bind)|Creating new endpoint .{0,60}failed)",
        "nccl-network-unavailable",
        "the libfabric plugin found an adapter and could not set it up",
        "Match the versions of libfabric, aws-ofi-nccl and the driver, and check `ulimit -l`. FI_LOG_LEVEL=warn "
        "says more.",
    ),
    Kind(
        "driver-completion",
        Role.ECHO,
        r"mlx5: \S+ got completion with error",
        meaning="an RDMA transfer failed",
    ),
    Kind(
        "access-violation",
        Role.ROOT,
        r"local access violation work queue error",
        "rdma-mtu-mismatch",
        "a queue pair broke, as it does from NCCL 2.20 on when two hosts differ in MTU",
        "Compare active_mtu in `ibv_devinfo` on all hosts, and make it equal.",
    ),
    Kind(
        "port-error",
        Role.WARNING,
        r"async (?:error )?event.{0,60}port error",
        "rdma-link-flapping",
        "an RDMA port went down under the job",
        f"Check its cable and its error counters: {_RUN} --only rdma",
        of_host=True,
    ),
    Kind(
        "adapter-fatal",
        Role.ROOT,
        r"async fatal event|async (?:error )?event.{0,60}catastrophic",
        "rdma-transfer-failed",
        "the adapter reported a fatal event",
        _DMESG,
        of_host=True,
    ),
    Kind(
        "nvlink-p2p",
        Role.ROOT,
        r"P2P is disabled between NVLINK connected GPUs",
        "nvlink-down",
        "GPUs that NVLink joins cannot reach each other",
        "On the host: nvidia-smi nvlink -s | nodecheck diagnose -",
        of_host=True,
    ),
    Kind(
        "fabric-manager",
        Role.ROOT,
        r"Failed to bind NVLink SHARP"
        r"|nvls\.cc:\d+.{0,40} WARN Cuda failure(?!.*out of memory)|system not yet initialized",
        "fabric-manager-down",
        "the NVSwitch fabric is not set up: Fabric Manager is down, or was restarted without a GPU reset",
        "As root: stop nvidia-fabricmanager, nvidia-smi -r, start it again. NCCL_NVLS_ENABLE=0 only hides the fault.",
        of_host=True,
    ),
    Kind(
        "imex",
        Role.ROOT,
        r"is available but not working on this system",
        "nccl-network-unavailable",
        "multi-node NVLink is there, but IMEX is not set up for this job",
        "Check nvidia-imex-ctl -N, and that the job can open /dev/nvidia-caps-imex-channels.",
        of_host=True,
    ),
    Kind(
        "bad-value",
        Role.ROOT,
        r"Unrecognized (?:element|prefix) token|algorithm/protocol available",
        "nccl-bad-value",
        "NCCL_ALGO or NCCL_PROTO is misspelt, or leaves a collective no algorithm",
        "unset NCCL_ALGO NCCL_PROTO",
    ),
    Kind(
        "network-absent",
        Role.ROOT,
        r"Error: network \S+(?: \S+)? not found|Failed to initialize any NET plugin",
        "nccl-network-unavailable",
        "NCCL_NET asks for a network that this host cannot give",
        "Where the host has RDMA adapters, see why the job does not find them (ibv_devinfo). Else: unset NCCL_NET",
        of_host=True,
    ),
    Kind(
        "out-of-memory",
        Role.ROOT,
        r"(?:Error|WARN|what\(\)).{0,60}(?:CUDA|Cuda).{0,30}out of memory|Failed to CUDA (?:calloc|malloc)",
        "job-out-of-memory",
        "a GPU ran out of memory",
        "Lower the batch, or find what else holds that GPU: nvidia-smi",
    ),
    Kind(
        "gpu-fault",
        Role.ROOT,
        _cuda("uncorrectable (?:ECC|NVLink) error|Invalid access of peer GPU memory"),
        "cuda-error",
        "CUDA reported a hardware error",
        _DMESG,
        of_host=True,
    ),
    Kind(
        "no-kernel",
        Role.ROOT,
        _cuda("named symbol not found|no kernel image is available|invalid device function"),
        "cuda-error",
        "NCCL or the program was not built for this GPU's architecture",
        "Install a build for it, or rebuild with its sm_ number: nvidia-smi --query-gpu=compute_cap --format=csv",
    ),
    Kind(
        "old-driver",
        Role.ROOT,
        _cuda("driver version is insufficient|not supported in the installed CUDA driver|unsupported toolchain")
        + r"|NVIDIA driver on your system is too old",
        "cuda-error",
        "the driver is older than the CUDA that NCCL or the program was built with",
        "Install a build for the `CUDA Version` that nvidia-smi shows, or upgrade the driver (root, reboot).",
    ),
    Kind(
        "driver-differs",
        Role.ROOT,
        r"unsupported display driver / cuda driver combination|forward compatibility was attempted on non",
        "cuda-not-starting",
        "libcuda is not the running driver's: the driver was upgraded as it ran, or is too old for a container's CUDA",
        "If nvidia-smi fails on the host too, reboot it. Else take /usr/local/cuda/compat out of the library path, use "
        "an image with an older CUDA, or upgrade the driver.",
    ),
    Kind(
        "no-gpu",
        Role.ROOT,
        _cuda("no CUDA-capable device")
        + r"|Error: (?:No CUDA GPUs are available|Found no NVIDIA driver|CUDA unknown error|.{0,60}no GPUs found)"
        r"|Warning: CUDA initialization: |Unexpected error from cudaGetDeviceCount(?!.*out of memory)",
        "cuda-not-starting",
        "CUDA finds no GPU: the job was given none, or the driver does not work",
        "Where the job runs: echo $CUDA_VISIBLE_DEVICES; nvidia-smi 2>&1 | nodecheck diagnose -",
    ),
    Kind(
        "no-such-gpu",
        Role.ROOT,
        _cuda("invalid device ordinal"),
        "cuda-error",
        "a rank asked for a GPU that it cannot see",
        "Start no more ranks on a host than it shows GPUs, and choose by LOCAL_RANK, not RANK. In Slurm, use "
        "--gpus-per-node in place of --gpus-per-task.",
    ),
    Kind(
        "gpu-taken",
        Role.ROOT,
        _cuda("busy or unavailable"),
        "cuda-error",
        "a GPU refused a process: it is in exclusive mode and held by another, or waits for a reset",
        "On the host: nvidia-smi -q | nodecheck diagnose -",
    ),
    Kind(
        "no-peer-access",
        Role.ROOT,
        _cuda("peer access is not supported|peer mapping resources exhausted"),
        "p2p-broken",
        "two GPUs were told to reach each other directly, and cannot",
        "See which pairs can: nvidia-smi topo -p2p r. Unset NCCL_P2P_LEVEL; to go on meanwhile, NCCL_P2P_DISABLE=1.",
    ),
    Kind(
        "bad-kernel",
        Role.ROOT,
        _cuda("illegal memory access|device-side assert|misaligned address"),
        "cuda-error",
        "a CUDA kernel went wrong, which is nearly always the program's fault. NCCL may only be the first to notice",
        "CUDA_LAUNCH_BLOCKING=1 shows the call. Suspect the GPU only if other programs fail on the same one.",
    ),
    Kind(
        "driver-library",
        Role.WARNING,
        r"WARN (?:Failed to (?:find CUDA library|open libnvidia-ml)|nvmlInit\w*\(\) failed)",
        "cuda-not-starting",
        "NCCL cannot load the driver's libraries, or they are not the running driver's",
        "Where the job runs, this must show the driver's own, and no stub: ldconfig -p | grep -E 'libcuda|nvidia-ml'",
    ),
    Kind(
        "peer-hidden",
        Role.WARNING,
        r"WARN nvmlDeviceGetHandleByPciBusId\(\) failed: Not Found",
        "slurm-hides-gpus",
        "a rank cannot see the other GPUs of its host, so NCCL cannot use NVLink or P2P to them",
        "Let every rank see all the host's GPUs: in Slurm, --gpus-per-node in place of --gpus-per-task.",
    ),
    Kind(
        "topology",
        Role.ROOT,
        r"WARN (?:Could not find real path of|Attribute \w+ of node \w+ not found|XML (?:Parse|Mismatch|Import|Topo)"
        r"|Failed to find reverse path|Error : (?:too many XML|XML parser is limited))",
        "nccl-topology-unreadable",
        "NCCL could not work out the machine's topology, from /sys or from its topology file",
        "Unset NCCL_TOPO_FILE and NCCL_GRAPH_FILE, or check that they fit this machine. Mount /sys in a container. "
        "Else upgrade NCCL.",
    ),
    Kind(
        "cuda",
        Role.ROOT,
        r"Cuda failure|(?:Error|what\(\)|exception): +CUDA error: |Test CUDA failure",
        "cuda-error",
        "a CUDA call failed, through the program, the driver or the GPU",
        "If it comes back on the same GPU, suspect that GPU. On the host: sudo dmesg -T | nodecheck diagnose -",
    ),
    Kind(
        "connect-loopback",
        Role.ROOT,
        r"(?:connect|remote=)\W{0,3}127\.0\.1\.1\W|[Cc]onnect to 127\.0\.1\.1\W",
        "hostname-loopback",
        "a host's name resolves to 127.0.1.1 there, so it told its peers to connect to themselves",
        "Put each host's real address on its line in /etc/hosts, or set GLOO_SOCKET_IFNAME.",
    ),
    Kind(
        "connect",
        Role.PEER,
        r"WARN .{0,60}(?:[Cc]onnect to \S+ (?:failed|returned)|exceeded (?:retries|error retry count|timeouts))"
        r"|WARN Call to connect (?:returned|timeout)|WARN \w*ocketPollConnect|Gloo connectFullMesh failed"
        r"|connect \[[\w.:]+\]:\d+: ",
        "job-connect-failed",
        "a rank could not connect to a peer: a wrong interface, a firewall, or the peer had died",
        _SOCKETS,
    ),
    Kind(
        "port-in-use",
        Role.ROOT,
        r"Error: .{0,200}(?:server socket has failed to listen|EADDRINUSE)|RuntimeError: Address already in use",
        "rendezvous-failed",
        "the rendezvous port is taken, most often by an earlier job",
        "Choose another MASTER_PORT, or see who holds it: ss -ltnp",
    ),
    Kind(
        "port-taken",
        Role.WARNING,  # torchrun may go on as a client of whoever holds it
        r"\[c10d\] The server socket has failed to listen",
        "rendezvous-failed",
        "the rendezvous port is taken, by an earlier job or by a second launcher on the same host",
        "Start one launcher a host. Else choose another MASTER_PORT, or see who holds it: ss -ltnp",
    ),
    Kind(
        "store-unreachable",
        Role.PEER,
        r"The client socket has (?:timed out after|failed to connect to any)|RendezvousConnectionError",
        "rendezvous-failed",
        "a rank could not reach the rendezvous: a wrong address or port, a firewall, or the first node never started",
        f"{_RENDEZVOUS} Then: {_RUN} --only net",
    ),
    Kind(
        "store-retrying",
        Role.WARNING,
        r"TCP client failed to connect/validate|client socket has failed to connect to .{0,200}(?:timed out|No route)",
        "rendezvous-failed",
        "a rank could not reach the rendezvous, and tried again: a wrong address, a firewall, or a late first node",
        _RENDEZVOUS,
    ),
    Kind(
        "store-unresolved",
        Role.WARNING,
        r"network addresses of \(.{1,200}\) cannot be retrieved",
        "rendezvous-failed",
        "the name of the rendezvous host does not resolve",
        "Give MASTER_ADDR as an address, or a name that `getent hosts NAME` finds on every node.",
    ),
    Kind(
        "ranks-missing",
        Role.PEER,
        r"waiting for clients\. \d+/\d+ clients joined|RendezvousTimeoutError|wait timeout after \d+ms, keys"
        r"|Error: Socket Timeout|Timed out .{0,40}store based barrier|got error: Socket Timeout",
        "rendezvous-failed",
        "not all ranks came to the rendezvous",
        f"Check that --nnodes is the number of nodes that started. {_RENDEZVOUS}",
    ),
    Kind(
        "gloo-timeout",
        Role.PEER,
        r"Timed out waiting \d+ms for (?:send|recv) operation|failed to pass monitoredBarrier",
        "collective-timeout",
        "a gloo collective timed out waiting for a peer",
        "Read the log of the ranks that do not report it. While it hangs: py-spy dump --pid PID",
    ),
    Kind("worker-terminated", Role.ECHO, r"DataLoader worker .{0,40} is killed by signal: (?:Terminated|Aborted)"),
    Kind(
        "worker-killed",
        Role.ROOT,
        r"DataLoader worker .{0,40} is killed by signal: Killed",
        "dataloader-worker-died",
        "a loader worker was killed, most often because the host or the job ran out of memory",
        "Use fewer workers or ask for more memory. To confirm: sudo dmesg -T | grep -i 'killed process'",
    ),
    Kind(
        "worker-died",
        Role.PEER,
        r"DataLoader worker .{0,200}(?:exited unexpectedly|is killed by signal)|DataLoader timed out after"
        r"|Caught \w+ in DataLoader worker",
        "dataloader-worker-died",
        "a loader worker failed",
        "Run once with num_workers=0, which shows the data set's own error.",
    ),
    Kind(
        "open-files",
        Role.ROOT,
        r"(?:WARN|Error).{0,120}Too many open files|received 0 items of ancdata",
        "open-files-limit",
        "the job ran out of file descriptors",
        "Before the job starts: ulimit -n $(ulimit -Hn)",
        of_host=True,
    ),
    Kind(
        "disk-full",
        Role.ROOT,
        r"^[\w.]{0,100}Error: .{0,200}(?:No space left on device|Disk quota exceeded)",
        "disk-full",
        "a file system is full, or a quota is used up",
        "The traceback above that line names the file. Then: df -h; df -i; quota -s",
    ),
    Kind(
        "host-out-of-memory",
        Role.ROOT,
        r"Detected \d+ oom.kill event|srun: error: \S+ tasks? [\d,-]+: Out Of Memory",
        "job-out-of-memory",
        "Slurm killed a process for using more memory than the job asked for",
        "Ask for more with --mem, or use fewer loader workers.",
    ),
    Kind(
        "kernel-out-of-memory",
        Role.WARNING,  # it may be old, or of another job
        r"[Oo]ut of memory: Kill(?:ed)? process \d",
        "job-out-of-memory",
        "the kernel killed a process, because the host or its container ran out of memory",
        "If that process was the job's, use fewer loader workers or ask for more memory.",
    ),
    Kind(
        "kernel-hung-task",
        Role.WARNING,
        r"INFO: task .{1,60} blocked for more than \d+ seconds",
        "process-stuck",
        "a task hung in the kernel: in the GPU's driver, or on a slow or dead file system",
        "The call trace below that line says which. If it names nvidia, drain the host and reboot it.",
    ),
    Kind(
        "nccl-library",
        Role.ROOT,
        r"undefined symbol: p?nccl[A-Z]|(?:Error|libraries): libnccl\.so[.\d]*: cannot open shared object",
        "nccl-library-wrong",
        "the program finds no NCCL library, or an older one than it was built for",
        "Keep one NCCL, the one that the program asks for: pip list | grep nccl; ldconfig -p | grep libnccl\n"
        "Look at LD_LIBRARY_PATH and LD_PRELOAD too. mpirun passes them on only with -x.",
    ),
    Kind(
        "launcher-login",
        Role.PEER,
        r"^ssh: (?:Could not resolve hostname|connect to host)|^Host key verification failed"
        r"|^\S{0,200} ?Permission denied \(publickey",
        "launch-failed",
        "the launcher could not log in to a host",
        "From the first host, this must work for each of the others, and ask nothing: ssh HOST true",
    ),
    Kind(
        "launcher-slots",
        Role.ROOT,
        r"There are not enough slots available in the system",
        "launch-failed",
        "mpirun was asked for more ranks than its hosts have slots",
        "Give each host its number of ranks: -H gpu01:8,gpu02:8, or slots=8 in the host file.",
    ),
    Kind(
        "launcher-daemon",
        Role.ECHO,
        r"[OP]R?RTE (?:was unable to reliably start|does not know how to route|has lost communication)",
        meaning="mpirun could not start or reach its daemon on another host",
        advice="Try `mpirun -H HOST hostname`. All hosts need the same Open MPI in PATH, and no firewall between.",
    ),
    Kind(
        "node-failure",
        Role.ROOT,
        r"CANCELLED AT \S+ DUE TO NODE FAILURE|srun: error: Node failure on",
        meaning="Slurm lost a node",
        advice="See which, and why: sinfo -R",
    ),
    Kind(
        "time-limit",
        Role.PEER,
        r"CANCELLED AT \S+ DUE TO (?:TIME LIMIT|PREEMPTION)",
        meaning="Slurm ended the job",
        advice="Ask for more time with --time. If the job had hung, the lines before this one say where.",
    ),
    Kind(
        "exit-killed",
        Role.PEER,
        _ended("9", "SIGKILL|Killed"),
        "job-out-of-memory",
        "a rank was killed with SIGKILL, most often because the host ran out of memory",
        "On the host: sudo dmesg -T | grep -i 'killed process'",
    ),
    Kind(
        "exit-bus",
        Role.PEER,
        _ended("7", "SIGBUS|Bus error"),
        "shm-too-small",
        "a rank died of SIGBUS, most often because /dev/shm is full. Less likely: a mapped file changed under it",
        f"Where the job runs: df -h /dev/shm\n{_SHM}",
    ),
    Kind(
        "exit-crashed",
        Role.PEER,
        _ended("4|8|11", "SIG(?:ILL|FPE|SEGV)|Segmentation fault"),
        meaning="a rank crashed in native code",
        advice="Run with PYTHONFAULTHANDLER=1 to see where.",
    ),
    Kind(
        "exit-hangup",
        Role.PEER,
        r"SignalException: Process \d+ got signal: 1\b",
        meaning="the launcher got SIGHUP, as when its terminal closes. nohup does not shield torchrun",
        advice="Start it in tmux, with setsid, or from a batch job.",
    ),
    Kind(
        "exit-error",
        Role.ECHO,
        r"(?:failed \(exitcode: |exitcode +: |exits with return code = )[12]\b",
        meaning="a rank ended with an error of its own",
        advice="Its traceback is above the launcher's, or in that rank's own log. Give nodecheck the whole output.",
    ),
    Kind(
        "exit",
        Role.ECHO,
        r"(?:failed \(exitcode: |exitcode +: |exits with return code = )-?[1-9]|srun: error: \S+ tasks? \d"
        r"|exited on signal \d|SignalException: ",
    ),
    Kind("ray-worker", Role.ECHO, r"Worker exit type: SYSTEM_ERROR", meaning="a Ray worker died"),
    Kind(
        "peer-gone",
        Role.ECHO,
        r"Connection closed by (?:remote )?peer|Failed to recv, got \d+ bytes|remote process exited"
        r"|(?:WARN|gloo|c10d|Dist\w+Error:|RuntimeError:).{0,200}Connection reset by peer"
        r"|Socket recv failed|Call to recv .{0,80}failed|(?:recv|send)\w+ failed on SocketImpl|dump signal from",
        meaning="a peer went away",
    ),
    Kind(
        "generic",
        Role.ECHO,
        r"NCCL [Ee]rror(?: in| \d)?: |NCCL: unhandled|nccl[A-Z]\w+(?:Error|Usage|Argument): |Test NCCL failure"
        r"|ChildFailedError|Some NCCL operations have failed|NCCL communicator was aborted"
        r"|Dist(?:Backend|Network|Store)Error"
        r"|WARN \[(?:Service thread|Proxy \w+)|Rendezvous\w+Error|Got CQE with error"
        r"|-> [1-6] \[Async thread\]",
        meaning="NCCL or the launcher gave only a general error",
    ),
    Kind(
        "warning",
        Role.WARNING,
        r"NCCL WARN ",
        "nccl-warning",
        "NCCL gave a warning that nodecheck does not know",
        "Read the lines around it, and look for its text at https://github.com/NVIDIA/nccl/issues",
    ),
    Kind(
        "exception",
        Role.AMBIENT,
        r"^[\w.]{0,100}[a-zA-Z](?:Error|Exception)(?:: |$)",
        meaning="the program raised an exception",
        advice="Read the traceback above that line.",
    ),
    Kind(
        "unknown",
        Role.AMBIENT,
        rf"^(?!{_NOT_A_JOBS}).{{0,300}}?(?:{_ANY_ERROR})",
        "error-unrecognised",
        "there is an error of a kind that nodecheck does not know",
        "Read the lines around it. If the job went on and did its work, it does not matter.",
    ),
    Kind(
        "uncaught-exception",
        Role.ROOT,
        r"(?!)",  # an exception with PyTorch's rank prefix
        meaning="the program raised an exception",
        advice="Read the traceback above that line. The cluster is not at fault unless it says so.",
    ),
)
KINDS = {kind.name: kind for kind in _KINDS}
