"""Cover a file with a FUSE mount that takes requests and never answers: whoever opens it cannot be killed."""

import ctypes
import os
import struct
import sys

FUSE_INIT = 26

device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={device},rootmode=100644,user_id=0,group_id=0".encode()
if ctypes.CDLL(None).mount(b"dead", sys.argv[1].encode(), b"fuse", 0, options):
    sys.exit("cannot mount")
while True:
    _, opcode, unique = struct.unpack_from("IIQ", os.read(device, 1 << 20))
    if opcode == FUSE_INIT:
        os.write(device, struct.pack("IiQIIIIHHI", 40, 0, unique, 7, 22, 0, 0, 0, 0, 4096))
        print("mounted", flush=True)
