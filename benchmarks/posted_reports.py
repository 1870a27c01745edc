"""What `watch` would post from each of many healthy 8-GPU H100 hosts."""

import json
import struct
import zlib
from datetime import datetime

import h100_host
from passive_sweep import record_reply

from hostbench import own_report, suites
from hostbench.catalogue import find_type
from hostbench.examination import judge_all
from hostbench.ids import new_id
from hostbench.observation import Expected, Observation
from hostbench.policy import Policy
from hostbench.probe import wire
from hostbench.times import rfc3339

_GZIP = 16 + zlib.MAX_WBITS


class Reports:
    def __init__(self, folder):
        evidence = wire.decode_reply((record_reply(folder).folder / "reply").read_bytes())
        seen = Observation(evidence, Expected(instance_type=find_type(h100_host.TYPE)))
        judged = judge_all(suites.checks_of("passive", Policy()), seen)
        document = json.loads(own_report.as_json("@host@", "passive", seen, judged))
        (host,) = document.pop("hosts")
        del host["id"], host["checked_at"]
        # What changes comes last, so that the rest is compressed only once a host.
        self._template = json.dumps({**document, "hosts": [host]}).removesuffix("}]}")
        self._packed = {}

    def text(self, host: int, at: datetime) -> str:
        return self._start(host) + _end(at)

    def prepare(self, host: int) -> None:
        packer, start = zlib.compressobj(1, wbits=_GZIP), self._start(host).encode()
        packed = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
        self._packed[host] = packed, zlib.crc32(start), len(start)

    def body(self, host: int, at: datetime) -> bytes:
        """`text`, gzipped. Real hosts do that on processors of their own."""
        if host not in self._packed:
            self.prepare(host)
        (start, crc, size), end = self._packed[host], _end(at).encode()
        trailer = struct.pack("<II", zlib.crc32(end, crc), size + len(end))
        return start + zlib.compress(end, wbits=-zlib.MAX_WBITS) + trailer

    def _start(self, host: int) -> str:
        named = self._template.replace("@host@", f"node{host}")
        return named.replace(h100_host.ID_MARK, f"{host:012x}")


def _end(at: datetime) -> str:
    return f', "id": "{new_id(at)}", "checked_at": "{rfc3339(at, fraction=True)}"}}]}}'
