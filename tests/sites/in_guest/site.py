"""The test cluster as a site runs it: the archive on NFS, and jobs in cgroups that enforce --mem.

It starts the kernel's NFS server and fills the cgroup tree, so it is only for a throw-away guest.
"""

import os
import shutil

from cluster.lab import HOME, SLURM_CONF, Lab
from sites import guest

EXPORTS, MOUNTS = "/srv/exports", "/srv/nfs"
ARCHIVE, AGED_ARCHIVE, ONE_OWNER_ARCHIVE = f"{MOUNTS}/archive", f"{MOUNTS}/aged", f"{MOUNTS}/one-owner"
SQUASHING = {"archive": "root_squash", "aged": "root_squash", "one-owner": "all_squash"}


class Site(Lab):
    patience = int(os.environ.get("PROFAGENT_TEST_PATIENCE", 1))
    slurm_conf = (
        SLURM_CONF.replace("proctrack/linuxproc", "proctrack/cgroup")
        .replace("task/none", "task/cgroup")
        .replace("CR_CPU", "CR_CPU_Memory")
        .replace("RealMemory=32768", "RealMemory=4096")
        + f"DefMemPerNode=1024\nPrologFlags=Alloc,DeferBatch\nMessageTimeout={10 * patience}\n"
        + f"BatchStartTimeout={10 * patience}\n"
    )

    def cgroup_conf(self):
        return "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n"

    def configure(self, extra="", archive=ARCHIVE):
        # Emulated, closing even a small window takes longer than the usual limit allows.
        super().configure(f"limits: {{window_stall_seconds: {5 * self.patience**2}}}\n{extra}", archive)

    def wheel(self):
        return os.environ["PROFAGENT_TEST_WHEEL"]

    def start(self):
        self._delegate_cgroups()
        self._serve_nfs()
        for node in self.holders:
            self._mount_nfs(node)
        return super().start()

    def _delegate_cgroups(self):
        """As systemd would have. Slurm 22.05 overlooks the last controller in the list, so `pids` follows `memory`."""
        self.sh("""set -e; cd /sys/fs/cgroup; mkdir -p system.slice
            for group in . system.slice; do echo +cpuset +cpu +memory +pids >$group/cgroup.subtree_control; done""")

    def _serve_nfs(self):
        tools = f"{HOME}/tools/{guest.UNPACKED.name}"
        self.path("/etc/exports").write_text(
            "".join(
                f"{EXPORTS}/{name} 127.0.0.0/8(rw,no_subtree_check,fsid={number},{squashing})\n"
                for number, (name, squashing) in enumerate(SQUASHING.items(), 1)
            )
        )
        for name in ("netconfig", "services", "protocols"):
            shutil.copy(guest.UNPACKED / "etc" / name, self.path("/etc"))
        self.sh(f"""set -e; exec >>{HOME}/logs/nfs.log
            export PATH={tools}/sbin:{tools}/usr/sbin:$PATH
            export LD_LIBRARY_PATH={tools}/lib/x86_64-linux-gnu:{tools}/usr/lib/x86_64-linux-gnu
            for name in {" ".join(SQUASHING)}; do
                mkdir -p {EXPORTS}/$name; mount -t tmpfs -o mode=1777 export {EXPORTS}/$name
            done
            echo '_rpc:x:61200:65534::/run/rpcbind:/bin/false' >>/etc/passwd
            mkdir -p /var/lib/nfs /run/rpcbind; touch /var/lib/nfs/etab; mount -t nfsd nfsd /proc/fs/nfsd
            rpcbind; exportfs -r; rpc.mountd; rpc.nfsd --no-nfs-version 4 4
        """)

    def _mount_nfs(self, node):
        """With nosharecache each mount has caches of its own, as a separate client has."""
        options = "vers=3,proto=tcp,mountproto=tcp,addr=127.0.0.1,nolock,nosharecache"
        self.sh(
            f"""set -e; for name in {" ".join(SQUASHING)}; do
                mkdir -p {MOUNTS}/$name; mount -i -t nfs -o {options} login:{EXPORTS}/$name {MOUNTS}/$name
            done""",
            node,
        )

    def path(self, path, node="login"):
        """A file on NFS is as the server has it. Through a client, root could not open it."""
        return super().path(path.replace(MOUNTS, EXPORTS, 1), node)
