"""Read nvidia-smi's CSV."""

import csv
import re
import socket

from bot.errors import UpstreamError
from bot.model import Device
from bot.sources import process

_FIELDS = "uuid,index,utilization.gpu,memory.used,memory.total,temperature.gpu,power.draw"
COMMAND = ("nvidia-smi", f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits")
# GKE mounts the driver's files without adding them to either path.
GKE_ENVIRONMENT = {
    "PATH": "/usr/local/nvidia/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64",
}
_ONE_CARD_IS_FAULTY = (14, 15)  # exit statuses, for a corrupt infoROM and a lost GPU


def number_in(cell: str) -> float | None:
    """None for [N/A], [Insufficient Permissions] and any other bracketed excuse."""
    found = re.match(r"\s*([0-9]{1,9}(\.[0-9]+)?)(\s|$)", cell)
    return float(found[1]) if found else None


def devices_in(output: bytes, host: str, workload: tuple[str, str] | None = None) -> list[Device]:
    """`workload` is the pod that it ran in, where indices are the container's own and so are dropped."""
    rows = csv.reader(output.decode(errors="replace").replace("\0", "").splitlines(), skipinitialspace=True)
    devices = []
    for uuid, index, *cells in (row for row in rows if len(row) == 7 and row[0].startswith("GPU-")):
        utilization, used, total, celsius, watts = map(number_in, cells)
        devices.append(
            Device(
                hosts=(host,),
                uuid=uuid,
                index="" if workload else index,
                workloads=(workload,) if workload else (),
                utilization=utilization if utilization is None or utilization <= 100 else None,
                memory_used_mib=used,
                memory_total_mib=total,
                celsius=celsius,
                watts=watts,
            )
        )
    if not devices:
        raise UpstreamError("nvidia-smi listed no GPUs")
    return devices


async def local() -> list[Device]:
    return devices_in(await process.run(*COMMAND, harmless_statuses=_ONE_CARD_IS_FAULTY), socket.gethostname())
