"""A real FUSE mount that hangs, or fails every request with one errno: broken_mount.py FOLDER hang|EDQUOT.

It lasts until its stdin closes.
"""

import errno
import os
import select
import struct
import subprocess
import sys

FUSE_INIT, NO_REPLY = 26, (2, 36, 42)
folder, fault = sys.argv[1:]
device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
subprocess.run(["mount", "-i", "-t", "fuse", "-o", options, "broken", folder], pass_fds=[device], check=True)
print("mounted", flush=True)
while 0 not in select.select([0] if fault == "hang" else [0, device], [], [])[0]:
    _, operation, number = struct.unpack_from("IIQ", os.read(device, 1 << 21))
    if operation == FUSE_INIT:
        os.write(device, struct.pack("IiQIIIIHHI", 40, 0, number, 7, 22, 0, 0, 1, 1, 4096))
    elif operation not in NO_REPLY:
        os.write(device, struct.pack("IiQ", 16, -getattr(errno, fault), number))
os.close(device)
subprocess.run(["umount", "--lazy", "--no-canonicalize", folder], check=True)
