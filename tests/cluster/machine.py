"""One set of namespaces: running commands in it, and looking at its files and processes."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE

Command = str | Sequence[str | os.PathLike]  # a string is a line for bash

PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
HOMES = Path("/run/home")
_PRIVATE = ("/etc", "/run")
_NOT_INHERITED = ("NCCL_", "TORCH_NCCL_", "GLOO_", "SLURM_", "SSH_", "XDG_", "VIRTUAL_ENV", "CONDA_", "TMPDIR")


def wait_until(condition: Callable[[], object], what: str, seconds: float = 30):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
    return value


class Machine:
    """The controller, and the base of a host."""

    role = "controller"
    private = _PRIVATE
    home = HOMES / "root"

    def __init__(self, name: str, keep: Iterable[Path] = ()) -> None:
        self.name = name
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)}
        self.env |= {"PATH": PATH, "HOME": str(self.home), "USER": "root", "LOGNAME": "root"}
        unshare = ["unshare", "--net", "--uts", "--ipc", "--mount", "--pid", "--fork", "--kill-child"]
        boot = ["bash", Path(__file__).with_name("boot.sh"), name, self.role, *keep]
        self._unshare = subprocess.Popen(
            [*unshare, *boot], stdin=PIPE, stdout=PIPE, stderr=PIPE, env=self.env, text=True, start_new_session=True
        )
        with self._unshare.stdout as stdout, self._unshare.stderr as stderr:
            if not (pid := stdout.readline()):
                raise OSError(f"{name} did not start: {stderr.read().strip()}")
        self.pid = int(pid)  # of its process 1
        # Held open, so that no other namespace can take over its number.
        self._network = os.open(f"/proc/{self.pid}/ns/net", os.O_RDONLY)

    def __repr__(self) -> str:
        return self.name

    @property
    def alive(self) -> bool:
        return self._unshare.poll() is None

    def run(self, command: Command, *, check: bool = True, timeout: float = 180, **options):
        """Run a command as root and wait for it. Takes `env` (additions), `cwd`, and the options of subprocess.run."""
        if "input" not in options:
            options.setdefault("stdin", DEVNULL)
        done = subprocess.run(**self._arguments(command, **options), timeout=timeout)
        if check and done.returncode:
            raise RuntimeError(f"{command} on {self} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def popen(self, command: Command, **options) -> subprocess.Popen:
        """Start a command in a process group of its own. On a host, signal it by an id from `processes`."""
        return subprocess.Popen(**self._arguments(command, **{"stdin": DEVNULL, "start_new_session": True, **options}))

    def start_daemon(self, name: str, command: Command) -> None:
        """Start a program that forks and writes /run/NAME.pid. It ends with the machine and is not in `processes`."""
        self.run(command, as_child=True)
        wait_until(lambda: self._daemons().get(name), f"{name} on {self}")

    def stop_daemon(self, name: str) -> None:
        if pid := self._daemons().get(name):
            self.run(f"kill -KILL {pid}; rm /run/{name}.pid", as_child=True)
            wait_until(lambda: pid not in map(_inner_pid, self._pids()), f"{name} on {self} to end")

    def path(self, path: str | Path) -> Path:
        """Where this process sees a file of the machine."""
        return Path(f"/proc/{self.pid}/root{path}")

    def write(self, path: str | Path, text: str, mode: int = 0o644) -> None:
        if not any(Path(path).is_relative_to(folder) for folder in self.private):
            raise ValueError(f"{path} is shared with the real machine; {self} owns only {', '.join(self.private)}")
        file = self.path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)  # a symbolic link would lead out of the machine
        file.write_text(text)
        file.chmod(mode)

    def append(self, path: str | Path, text: str) -> None:
        file = self.path(path)
        self.write(path, file.read_text() + text, file.stat().st_mode)

    def processes(self) -> dict[int, str]:
        """The command line of all that runs here but the daemons, by the id that this process can signal."""
        daemons = set(self._daemons().values())
        found = {}
        for pid in self._pids():
            with contextlib.suppress(OSError):
                if _inner_pid(pid) not in daemons:
                    found[pid] = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").replace("\0", " ").strip()
        return found

    def signal_all(self, number: signal.Signals) -> None:
        signalled: set[int] = set()
        while fresh := self._pids() - signalled:  # again, for those forked meanwhile
            for pid in fresh:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
            signalled |= fresh

    def kill(self) -> None:
        """End the machine. Its connections close; to lose power in silence, cut its link first."""
        if self._unshare.stdin.closed:
            return
        os.kill(self.pid, signal.SIGKILL)
        # A frozen nsenter would not reap its child, and process 1 waits for that. Once woken it may stop itself
        # again, on seeing that its child had been stopped.
        wait_until(lambda: self.signal_all(signal.SIGCONT) or not self.alive, f"{self} to end")
        self.signal_all(signal.SIGKILL)
        self._unshare.stdin.close()
        os.close(self._network)

    def _arguments(
        self,
        command: Command,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        as_child: bool = False,
        **options,
    ) -> dict:
        # Entering a PID namespace takes a fork. The controller's commands do without, so that signals reach them.
        on_host = self.role == "host"
        enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--ipc", "--mount", "--root"]
        enter += ["--pid"] if on_host or as_child else []
        folder = cwd or (self.home if on_host else Path.cwd())
        folder = folder if self.path(Path.cwd() / folder).is_dir() else "/"
        argv = ["bash", "-ec", command] if isinstance(command, str) else command
        args = [*enter, "env", f"--chdir={Path.cwd() / folder}", *map(str, argv)]
        return {
            "args": args,
            "env": {**self.env, **(env or {})},
            "stdout": PIPE,
            "stderr": PIPE,
            "text": True,
        } | options

    def _pids(self) -> set[int]:
        if self._unshare.stdin.closed:
            return set()
        network = os.fstat(self._network)
        pids = set()
        for entry in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(f"/proc/{entry}/ns/net"), network):
                    pids.add(int(entry))
        return pids - {self.pid, self._unshare.pid}

    def _daemons(self) -> dict[str, str]:
        return {file.stem: file.read_text().strip() for file in self.path("/run").glob("*.pid")}


def _inner_pid(pid: int) -> str | None:
    """A process's id inside its machine; None for one that has ended or runs outside the PID namespace."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines():
            if line.startswith("NSpid:") and len(ids := line.split()[1:]) > 1:
                return ids[1]
    return None
