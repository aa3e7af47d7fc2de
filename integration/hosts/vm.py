"""A test host under QEMU: its own kernel with every cgroup v2 controller, and slow unless KVM is there."""

import os
import platform
import subprocess
from pathlib import Path
from typing import NamedTuple

from . import agent, project, trees
from .cache import cached
from .enclosure import Enclosure, require
from .errors import HostError
from .host import Host

SUITE = "bookworm"


class Architecture(NamedTuple):
    debian: str
    qemu: str
    board: str
    emulated_cpu: str
    console: str


ARCHITECTURES = {
    "aarch64": Architecture("arm64", "qemu-system-aarch64", "virt,gic-version=max", "cortex-a72", "ttyAMA0"),
    "x86_64": Architecture("amd64", "qemu-system-x86_64", "q35", "Nehalem", "ttyS0"),
}


def _architecture() -> Architecture:
    if platform.machine() not in ARCHITECTURES:
        raise HostError(f"the VM runs on {' and '.join(ARCHITECTURES)}, not on {platform.machine()}")
    return ARCHITECTURES[platform.machine()]


def _format_disk(enclosure: Enclosure, contents: Path, disk: Path, size: str) -> None:
    # Left to the guest, zeroing the tables would be background IO during the tests.
    eager = "lazy_itable_init=0,lazy_journal_init=0"
    enclosure.run(["mke2fs", "-q", "-t", "ext4", "-E", eager, "-d", contents, disk, size])


def image() -> Path:
    """A folder with `kernel`, `initrd` and `root.img`, made from the container's tree."""
    require("mke2fs")
    parent = trees.base(SUITE)
    script = f"""
        {trees.install_script(["e2fsprogs", "kmod", "systemd-oomd", "tiny-initramfs", "udev"])}
        rm /etc/kernel/postinst.d/*tiny-initramfs  # it would choose modules to suit the machine outside
        {trees.install_script([f"linux-image-cloud-{_architecture().debian}"])}
        mktirfs -o /boot/initrd --auto-modules=no --microcode=no --include-modules=virtio_pci,virtio_blk \\
            "$(ls /lib/modules)"
        mv /boot/vmlinuz-* /boot/kernel
        echo loop >/etc/modules-load.d/loop.conf
        echo /dev/vdb /opt ext4 defaults 0 0 >/etc/fstab
        systemctl mask e2scrub_reap.service systemd-pstore.service
        systemctl disable systemd-oomd.service systemd-oomd.socket  # only its own test starts it
        systemd-machine-id-setup
        rm -r /var/lib/apt/lists/*
    """

    def make(enclosure: Enclosure, folder: Path) -> None:
        tree = enclosure.folder / "tree"
        trees.derive(enclosure, parent, tree, script)
        folder.mkdir()
        for name in ("kernel", "initrd"):
            (tree / "boot" / name).rename(folder / name)
        _format_disk(enclosure, tree, folder / "root.img", "4G")

    return cached("vm", (parent.name, script), make)


class VirtualMachine(Host):
    """Two CPUs and no swap. / is the disk /dev/vda, and /opt, with the project, is /dev/vdb."""

    timeout = 300

    def __init__(self, memory_mib: int = 2048) -> None:
        super().__init__(SUITE)
        self._memory_mib = memory_mib
        self._qemu: subprocess.Popen[bytes] | None = None

    def power_cut(self) -> None:
        """Stop at once. What the guest had not yet sent to its disks is lost."""
        if self._qemu is not None:
            self._qemu.kill()
            self._qemu.wait(30)
            self._qemu = None
        self._disconnect()

    def boot(self) -> None:
        """Start again on the same disks."""
        if self._qemu is not None and self._qemu.poll() is None:
            raise HostError("the VM is still running; call power_cut() first")
        self._disconnect()
        self._qemu = self._launch(self._command_line())

    def _first_boot(self) -> None:
        require(_architecture().qemu)
        folder = self.enclosure.folder
        self.enclosure.run(["cp", "--sparse=always", "--reflink=auto", image() / "root.img", folder])
        opt = folder / "opt"
        opt.mkdir()
        project.copy_checkout(self.enclosure, SUITE, collect_tests=True).rename(opt / Path(project.GUEST_CHECKOUT).name)
        self.enclosure.run(["cp", "--archive", "--link", project.venv(SUITE), opt / Path(project.GUEST_VENV).name])
        _format_disk(self.enclosure, opt, folder / "opt.img", "1G")
        self.boot()
        self.run(project.INSTALL_PROGRAMS + "sync")

    def _command_line(self) -> list[str]:
        architecture, folder, files = _architecture(), self.enclosure.folder, image()
        kvm = os.access("/dev/kvm", os.R_OK | os.W_OK)
        options = [
            ("-machine", architecture.board),
            ("-accel", "kvm" if kvm else "tcg,thread=multi"),
            ("-cpu", "host" if kvm else architecture.emulated_cpu),
            ("-smp", "2"),
            ("-m", str(self._memory_mib)),
            ("-display", "none"),
            ("-serial", "stdio"),
            ("-kernel", f"{files}/kernel"),
            ("-initrd", f"{files}/initrd"),
            (
                "-append",
                f"root=/dev/vda rootfstype=ext4 rw console={architecture.console} quiet panic=-1 mitigations=off",
            ),
            ("-chardev", f"socket,id=link,path={self._socket}"),
            ("-device", "virtio-serial-pci"),
            ("-device", f"virtserialport,chardev=link,name={Path(agent.SERIAL_PORT).name}"),
        ]
        for disk in ("root", "opt"):
            # A write that reached QEMU outlives it in this machine's page cache, so flushing would add nothing.
            options.append(("-drive", f"id={disk},file={folder}/{disk}.img,format=raw,if=none,cache=unsafe"))
            options.append(("-device", f"virtio-blk-pci,drive={disk}"))
        return [architecture.qemu, "-nodefaults", "-no-reboot", *(word for option in options for word in option)]
