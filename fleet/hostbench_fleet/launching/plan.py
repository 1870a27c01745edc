"""What a `launch` would do and the most it could cost, worked out before any cloud is called."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from hostbench import suites
from hostbench.catalogue import InstanceType, Price, find_type, list_price
from hostbench.errors import BadInput, did_you_mean
from hostbench.policy import Policy
from hostbench_fleet.config import CloudConfig, Config
from hostbench_fleet.home import Home
from hostbench_providers.clouds import require_adapter
from hostbench_providers.clouds.base import CloudSettings

MAX_INSTANCES = 200


@dataclass(frozen=True)
class Order:
    """So many instances of one type."""

    instance_type: InstanceType
    count: int
    price: Price
    account: CloudSettings
    image: str
    zone: str | None = None
    subnet: str | None = None
    security_groups: tuple[str, ...] = ()
    private_address: bool = False
    # The SSH settings, as text.
    login: str = ""

    @property
    def settings_id(self) -> str:
        """Covers all that decides whether a healthy instance can be reached."""
        network = (self.zone, self.subnet, self.security_groups, self.private_address)
        account = (self.account.region, self.account.profile, self.account.endpoint_url)
        settings = (str(self.instance_type), self.image, account, network, self.login)
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]

    @property
    def priced_elsewhere(self) -> bool:
        return self.price.region not in (None, self.account.region)

    def worst_case_usd(self, max_minutes: float) -> float:
        return self.price.usd_per_hour * self.count * max_minutes / 60


@dataclass(frozen=True)
class Plan:
    orders: tuple[Order, ...]
    suite: str
    max_minutes: float
    policy: Policy

    @property
    def afterwards(self) -> str:
        """The suites to run after `boot`, which always runs, and alone decides the outcome."""
        return ",".join(name for name in map(str.strip, self.suite.split(",")) if name != "boot")

    @property
    def worst_case_usd(self) -> float:
        return sum(order.worst_case_usd(self.max_minutes) for order in self.orders)


@dataclass(frozen=True)
class Wish:
    """The command line's part of a plan. The rest comes from the config."""

    types: Sequence[str]
    count: int
    suite: str
    max_minutes: float
    max_cost: float
    cloud: str | None = None
    region: str | None = None
    zone: str | None = None
    image: str | None = None


def make_plan(home: Home, config: Config, wish: Wish) -> Plan:
    policy = config.checks.policy
    suites.checks_of(f"boot,{wish.suite}", policy)
    types = dict.fromkeys(find_type(text) for text in wish.types)
    if len(types) * wish.count > MAX_INSTANCES:
        raise BadInput(f"One launch is limited to {MAX_INSTANCES} instances. Lower --count.")
    orders = tuple(_order(home, config, wish, each) for each in types)
    plan = Plan(orders, wish.suite, wish.max_minutes, policy)
    if not plan.worst_case_usd <= wish.max_cost:
        raise BadInput(
            f"The worst case is ${plan.worst_case_usd:,.2f} (price x count x {plan.max_minutes:g} "
            f"minutes), over --max-cost {wish.max_cost:g}. Raise that, or lower --count or "
            "--max-minutes."
        )
    return plan


def _order(home: Home, config: Config, wish: Wish, instance_type: InstanceType) -> Order:
    require_adapter(instance_type.provider)
    name = _cloud_name(config, wish.cloud, instance_type.provider)
    cloud = config.clouds.get(name, CloudConfig())

    def required(key: str, value: str | None) -> str:
        if not value:
            where = f"under [clouds.{name}] in {home.config_file}"
            raise BadInput(f"No {key} is set for {name}. Give --{key}, or set {key} {where}.")
        return value

    price = list_price(instance_type)
    if price is None:
        raise BadInput(f"{instance_type} has no on-demand price, so its cost cannot be capped.")
    region = required("region", wish.region or cloud.region)
    return Order(
        instance_type=instance_type,
        count=wish.count,
        price=price,
        account=CloudSettings(instance_type.provider, region, cloud.profile, cloud.endpoint_url),
        image=required("image", wish.image or cloud.image),
        zone=wish.zone,
        subnet=cloud.subnet,
        security_groups=tuple(cloud.security_groups),
        private_address=cloud.private_address,
        login=config.ssh.model_dump_json(exclude_defaults=True),
    )


def _cloud_name(config: Config, chosen: str | None, provider: str) -> str:
    names = [name for name in config.clouds if config.provider_of(name) == provider]
    if chosen and chosen not in names:
        hint = did_you_mean(chosen, names)
        raise BadInput(f"The config has no [clouds.{chosen}] for {provider}.{hint}")
    if not chosen and len(names) > 1:
        raise BadInput(f"Several clouds use {provider}. Choose with --cloud: {', '.join(names)}.")
    return chosen or (names[0] if names else provider)
