"""Synthetic output of nccl-tests, NCCL and PyTorch. No figure in it was measured."""

H100 = "NVIDIA H100 80GB HBM3"
MIB = 1 << 20
RAILS = [f"mlx5_{number}" for number in range(8)]
FACTORS = {"all_reduce": lambda n: 2 * (n - 1) / n, "sendrecv": lambda n: 1}
COLUMNS = "    time   algbw   busbw #wrong"


def table(
    busbw,
    *,
    hosts=("gpu01", "gpu02"),
    gpus=8,
    gpu=H100,
    collective="all_reduce",
    threads=1,
    largest=8192 * MIB,
    wrong=0,
):
    """A sweep up to `largest`: a list gives the last sizes their busbw, and a number is a plateau."""
    ranks = len(hosts) * gpus
    factor = FACTORS.get(collective, lambda n: (n - 1) / n)(ranks)
    sizes = [largest >> shift for shift in reversed(range(len(busbw) if isinstance(busbw, list) else 11))]
    rates = busbw if isinstance(busbw, list) else [size / (size / busbw + 1e5 * factor) for size in sizes]
    lines = [
        f"# Collective test starting: {collective}_perf",
        f"# nThread {threads} nGpus 1 minBytes {sizes[0]} maxBytes {largest} step: 2(factor) warmup iters: 5 iters: 20",
        "#",
        "# Using devices",
        *(
            f"#  Rank {rank:2} Group  0 Pid {4000 + rank // threads:6} on {hosts[rank // gpus]:>10} "
            f"device {rank % gpus:2} [0000:{0x18 + 0x10 * (rank % gpus):02x}:00] {gpu}"
            for rank in range(ranks)
        ),
        "#",
        f"#{'out-of-place':>74}{'in-place':>31}",
        f"#       size         count      type   redop    root {COLUMNS} {COLUMNS}",
    ]
    operation = "sum" if "reduce" in collective or collective == "sendrecv" else "none"
    for size, rate in zip(sizes, rates, strict=True):
        figures = f"  {size / rate * factor / 1000:7.1f}  {rate / factor:6.2f}  {rate:6.2f}"
        in_place = "N/A" if collective in ("sendrecv", "alltoall") else wrong
        lines.append(
            f"{size:12}  {size // 4:12}     float  {operation:>6}      -1{figures} {wrong:6}{figures} {in_place:>6}"
        )
    lines.append(f"# Out of bounds values : {'16 FAILED' if wrong else '0 OK'}")
    lines.append(f"# Avg bus bandwidth    : {sum(rates) / len(rates):.4f}")
    return "\n".join(lines) + "\n"


def info(host, *texts, rank=0):
    return "".join(f"{host}:{4000 + rank}:{4100 + rank} [{rank % 8}] NCCL INFO {text}\n" for text in texts)


def warning(host, text, rank=0, source="transport/net_ib.cc:1295"):
    return f"\n{host}:{4000 + rank}:{4100 + rank} [{rank % 8}] {source} NCCL WARN {text}\n"


def startup(
    host,
    number=0,
    *,
    nodes=2,
    gpus=8,
    adapters=RAILS,
    link="IB",
    gdr=True,
    version="2.22.3",
    inside="P2P/CUMEM",
    first=(),
):
    """The log of host `number` setting up. With no adapters, it takes TCP."""
    ranks, address = nodes * gpus, f"eth0:10.0.0.{number + 1}<0>"
    ports = " ".join(f"[{index}]{name}:1/{link}" for index, name in enumerate(adapters))
    found = [f"NET/IB : Using {ports} [RO]; OOB {address}", "Using network IB"]
    missing = ["NET/IB : No device found.", f"NET/Socket : Using [0]{address}", "Using network Socket"]
    text = info(
        host,
        *first,
        f"Bootstrap : Using {address}",
        f"NCCL version {version}+cuda12.4",
        "NET/Plugin: No plugin found (libnccl-net.so)",
        *(found if adapters else missing),
        rank=number * gpus,
    )
    for local in range(gpus):
        rank, after = number * gpus + local, (local + 1) % gpus
        net = f"NET/IB/{local % len(adapters)}{'/GDRDMA' * gdr}" if adapters else "NET/Socket/0"
        own, channel = f"comm 0x55d0c{rank:03x}a0 rank {rank}", f"Channel 0{local}/0 : {rank}[{local}] ->"
        text += info(
            host,
            f"{own} nRanks {ranks} nNodes {nodes} localRanks {gpus} localRank {local} MNNVL 0",
            *[f"{channel} {number * gpus + after}[{after}] via {inside}"] * (gpus > 1),
            *[f"{channel} {(rank + gpus) % ranks}[{local}] [send] via {net}"] * (nodes > 1),
            f"{own} nranks {ranks} cudaDev {local} nvmlDev {local} busId {0x18 + 0x10 * local:x}000 - Init COMPLETE",
            rank=rank,
        )
    return text


def job(hosts=("gpu01", "gpu02"), **options):
    return "".join(startup(host, number, nodes=len(hosts), **options) for number, host in enumerate(hosts))


def timeout(rank, sequence=900, operation="ALLREDUCE", elements=1024):
    return (
        f"[rank{rank}]:[E312 10:20:30.123456789 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught collective "
        f"operation timeout: WorkNCCL(SeqNum={sequence}, OpType={operation}, NumelIn={elements}, NumelOut={elements}, "
        "Timeout(ms)=600000) ran for 600012 milliseconds before timing out.\n"
    )


def topology(nearest="PIX"):
    """`nvidia-smi topo -m` of 8 GPUs on NVSwitch, each with a NIC."""
    names = [f"GPU{index}" for index in range(8)] + [f"NIC{index}" for index in range(8)]
    lines = ["\t".join(["", *names, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"])]
    for row, name in enumerate(names):
        cells = [
            " X "
            if row == column
            else "NV18"
            if max(row, column) < 8
            else nearest
            if row % 8 == column % 8
            else "NODE"
            if row % 8 // 4 == column % 8 // 4
            else "SYS"
            for column in range(16)
        ]
        affinity = [("0-55", "56-111")[row // 4], str(row // 4), "", "N/A"] if row < 8 else []
        lines.append("\t".join([name, *cells, *affinity]))
    return (
        "\n".join([*lines, "", "NIC Legend:", "", *(f"  NIC{index}: {name}" for index, name in enumerate(RAILS))])
        + "\n"
    )


def ibstatus(gbps=400, ports=RAILS):
    return "".join(
        f"Infiniband device '{name}' port 1 status:\n\tbase lid:\t 0x{index + 2:x}\n\tsm lid:\t\t 0x1\n"
        f"\tstate:\t\t 4: ACTIVE\n\tphys state:\t 5: LinkUp\n\trate:\t\t {gbps} Gb/sec (4X NDR)\n"
        "\tlink_layer:\t InfiniBand\n\n"
        for index, name in enumerate(ports)
    )
