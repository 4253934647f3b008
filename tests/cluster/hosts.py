"""Test machines on one computer. Each has private namespaces, /tmp and home directory.

A bridge connects them and there is no other route, so they take uv and every
dependency from this Python's packages instead of an index. Needs root, sshd, rsync, ip and unshare.
"""

import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from uv import find_uv_bin

LAUNCHER, HEAD, WORKER = "10.77.0.1", "10.77.0.2", "10.77.0.3"
USER, HOME = "tester", "/run/home"
KEY = f"{HOME}/.ssh/key"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

BOOT_SCRIPT = """
set -e
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mkdir /run/home /run/sshd /run/outside
mount --bind {root}/home /run/home
for name in passwd hosts resolv.conf; do mount --bind {root}/$name /etc/$name || true; done
mount --bind /tmp /run/outside
mount --bind {root}/tmp /tmp
for python in {python_in_tmp}; do
    mkdir -p /tmp/$python && mount --bind -o ro /run/outside/$python /tmp/$python
done
umount /run/outside
hostname {name}
ip link set lo up
touch /run/home/booted
{sshd} -D -e -f /run/home/sshd_config &
wait
"""
SSHD_CONFIG = f"""
HostKey {KEY}
AuthorizedKeysFile {KEY}.pub
PermitRootLogin prohibit-password
PasswordAuthentication no
UsePAM no
StrictModes no
"""
ADDRESS_PATCH = f'''
"""Ray finds its address from the route to a public address. Use the head's address instead."""
import ray._private.services as services

find_address = services.node_ip_address_from_perspective
services.node_ip_address_from_perspective = lambda address=None: find_address(
    address or "{HEAD}:22"
)
'''


class Host:
    def __init__(self, root: Path, key: Path) -> None:
        self.home = root / "home"
        """The host's home directory, as a path outside its namespaces."""
        self._write_files(root, key)
        prefixes = {Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()}
        in_tmp = [str(p.relative_to("/tmp")) for p in prefixes if p.is_relative_to("/tmp")]
        sshd = shutil.which("sshd", path=SYSTEM_PATH)
        boot = BOOT_SCRIPT.format(
            root=root, name=root.name, python_in_tmp=shlex.join(in_tmp), sshd=sshd
        )
        # `ray stop` kills every Ray process that it can see, hence the process namespace.
        namespaces = ["--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        with (root / "sshd.log").open("w") as log:
            self._unshare = subprocess.Popen(
                ["unshare", *namespaces, "bash", "-c", boot], stderr=log, env={"PATH": SYSTEM_PATH}
            )
        while not (self.home / "booted").exists():
            assert self._unshare.poll() is None, (root / "sshd.log").read_text()
            time.sleep(0.05)
        self.pid = self._unshare.pid

    def run(self, command: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run `command` in a shell on the host, with standard error merged into the output."""
        nsenter_command = ["nsenter", f"--target={self.pid}", "--mount", "--net", "--uts"]
        nsenter_command += [f"--pid=/proc/{self.pid}/ns/pid_for_children"]
        process = subprocess.run(
            [*nsenter_command, "bash", "-c", f"cd; . .bashrc; {command}"],
            env={"HOME": HOME, "PATH": SYSTEM_PATH, "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        assert not (check and process.returncode), f"{command}\n{process.stdout[-4000:]}"
        return process

    def run_ip_commands(self, *commands: str) -> None:
        """Run `ip` in the host's network namespace, but in this process's PID namespace."""
        nsenter_command = ["nsenter", f"--target={self.pid}", "--net", "ip", "-batch", "-"]
        lines = "\n".join(commands)
        subprocess.run(
            nsenter_command, input=lines, text=True, check=True, env={"PATH": SYSTEM_PATH}
        )

    def stop(self) -> None:
        self._unshare.kill()
        self._unshare.wait()

    def _write_files(self, root: Path, key: Path) -> None:
        venv = f"{HOME}/.raysearch/venv"
        site_packages = f"lib/python{sysconfig.get_python_version()}/site-packages"
        packages, installed = f"home/.raysearch/venv/{site_packages}", sysconfig.get_path("purelib")
        files = {
            "passwd": f"{USER}:*:0:0::{HOME}:/bin/bash\nsshd:*:99:65534::/run/sshd:/bin/false\n",
            "hosts": f"127.0.0.1 localhost {root.name}\n",
            "resolv.conf": "nameserver 127.0.0.1\n",
            "tmp/.keep": "",
            "home/sshd_config": SSHD_CONFIG,
            "home/.ssh/key": key.read_text(),
            "home/.ssh/key.pub": key.with_suffix(".pub").read_text(),
            "home/.bashrc": (
                f"export PATH={Path(sys.base_prefix, 'bin')}:{SYSTEM_PATH}\n"
                "export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled\n"
                "export PIP_NO_INDEX=1 PIP_DISABLE_PIP_VERSION_CHECK=1 UV_OFFLINE=1\n"
            ),
            "home/.config/uv/uv.toml": "[pip]\nno-deps = true\nno-build-isolation = true\n",
            # What pip and uv would have installed from an index.
            f"home/.raysearch/uv/{site_packages}/index.pth": f"{installed}\n",
            "home/.raysearch/uv/bin/uv": f'#!/bin/sh\nexec {find_uv_bin()} "$@"\n',
            f"{packages}/index.pth": f"{installed}\nimport address_patch\n",
            f"{packages}/address_patch.py": ADDRESS_PATCH,
            "home/.raysearch/venv/bin/ray": (
                f"#!{venv}/bin/python\nfrom ray.scripts.scripts import main\nmain()\n"
            ),
        }
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(content)
            (root / name).chmod(0o700)
        (root / "passwd").chmod(0o644)


@contextmanager
def start_hosts(directory: Path) -> Iterator[Sequence[Host]]:
    """Start the user's machine, the head and a worker, joined by a bridge."""
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", directory / "key"], check=True)
    with ExitStack() as stack:
        hosts = []
        for name in ("launcher", "head", "worker"):
            hosts.append(Host(directory / name, directory / "key"))
            stack.callback(hosts[-1].stop)
        launcher = hosts[0]
        launcher.run_ip_commands(
            "link add lan up type bridge", f"address add {LAUNCHER}/24 dev lan"
        )
        for host, address in zip(hosts[1:], (HEAD, WORKER), strict=True):
            launcher.run_ip_commands(
                f"link add v{host.pid} type veth peer name eth0 netns {host.pid}",
                f"link set v{host.pid} master lan up",
            )
            host.run_ip_commands(f"address add {address}/24 dev eth0", "link set eth0 up")
        yield hosts
