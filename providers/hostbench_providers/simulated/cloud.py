import asyncio
import random
from collections.abc import Mapping
from dataclasses import dataclass

from hostbench.catalogue import InstanceType
from hostbench_providers.clouds.base import Instance, LaunchRequest, NoCapacity, State
from hostbench_providers.simulated.host import BOOT_FAULTS, SimulatedHost, pick_fault
from hostbench_providers.simulated.traits import Traits

_CALL_SECONDS = 0.8


@dataclass
class _Rented:
    request: LaunchRequest
    host: SimulatedHost
    running_at: float
    deleted: bool = False


class SimulatedCloud:
    """A `Cloud`. An instance's address is its id, which `host_at` resolves."""

    def __init__(self, traits: Mapping[InstanceType, Traits], rng: random.Random) -> None:
        self._offers = {each.name: (each, hand) for each, hand in traits.items()}
        self._rng = rng
        self._rented: dict[str, _Rented] = {}

    async def launch(self, request: LaunchRequest) -> str:
        await asyncio.sleep(_CALL_SECONDS)
        for instance_id, rented in self._rented.items():
            if rented.request.token == request.token:
                return instance_id
        instance_type, traits = self._offers[request.instance_type]
        if self._rng.random() < traits.stockout_chance:
            raise NoCapacity("The simulated cloud has no capacity.")
        instance_id = f"sim-{self._rng.getrandbits(40):010x}"
        self._rented[instance_id] = self._boot(request, instance_type, traits)
        return instance_id

    async def instances(self, tag: str, value: str) -> list[Instance]:
        listed = [
            Instance(key, _state(rented), rented.request.tags, public_address=key)
            for key, rented in self._rented.items()
            if rented.request.tags.get(tag) == value
        ]
        self._rented = {key: each for key, each in self._rented.items() if not each.deleted}
        return listed

    async def terminate(self, instance_id: str) -> bool:
        if instance_id in self._rented:
            self._rented[instance_id].deleted = True
        return instance_id in self._rented

    async def console(self, instance_id: str) -> str:
        return ""

    def host_at(self, address: str) -> SimulatedHost:
        return self._rented[address].host

    def _boot(self, request: LaunchRequest, instance_type: InstanceType, traits: Traits) -> _Rented:
        rng, now = random.Random(self._rng.random()), asyncio.get_running_loop().time()
        seconds = traits.boot_seconds * rng.lognormvariate(0, 0.2)
        fault = pick_fault(BOOT_FAULTS, rng) if rng.random() < traits.bad_boot_chance else None
        host = SimulatedHost(instance_type, rng, now + 0.85 * seconds, now + seconds, fault)
        return _Rented(request, host, running_at=now + 0.3 * seconds)


def _state(rented: _Rented) -> State:
    if rented.deleted:
        return "gone"
    return "running" if asyncio.get_running_loop().time() >= rented.running_at else "starting"
