"""Runs a torchrun rank on GPU 0: torchrun --nproc-per-node 2 on_one_gpu.py SCRIPT ARGUMENT..."""

import os
import runpy
import sys

# NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
os.environ.update(NCCL_HOSTID=f"rank-{os.environ['RANK']}", NCCL_NET="Socket", NCCL_SOCKET_IFNAME="lo", LOCAL_RANK="0")
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
