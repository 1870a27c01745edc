import asyncio
import base64
import pkgutil
from dataclasses import replace

import boto3
import pytest
from moto.server import ThreadedMotoServer

from hostbench_providers import clouds
from hostbench_providers.clouds import base
from hostbench_providers.clouds.user_data import cloud_config
from support import needs
from support.fake_ec2 import LOSE_REPLY, Refusal

REQUEST = base.LaunchRequest(
    "token", "p5.48xlarge", "ami-1", {"home": "mine"}, cloud_config("ssh-rsa AAAA", 19.5)
)


def connect(url):
    return clouds.connect(base.CloudSettings("aws", "us-east-1", endpoint_url=url))


@pytest.fixture
def moto_url():
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


def test_launch_list_and_terminate_on_moto(moto_url):
    ec2 = boto3.client("ec2", region_name="us-east-1", endpoint_url=moto_url)
    image = ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
    subnet = ec2.describe_subnets()["Subnets"][0]["SubnetId"]
    cloud, request = connect(moto_url), replace(REQUEST, image=image, subnet=subnet)
    ours = asyncio.run(cloud.launch(request))
    asyncio.run(cloud.launch(replace(request, token="other", tags={"home": "theirs"})))
    (listed,) = asyncio.run(cloud.instances("home", "mine"))
    assert (listed.id, listed.state) == (ours, "running")
    assert listed.provider_id == f"aws:///{listed.zone}/{ours}"
    asyncio.run(cloud.terminate(ours))
    assert [each.state for each in asyncio.run(cloud.instances("home", "mine"))] == ["gone"]


def test_nothing_that_it_asks_for_outlives_the_instance(ec2):
    sent = ec2.instances[asyncio.run(connect(ec2.url).launch(REQUEST))].request
    assert sent["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert sent["BlockDeviceMapping.1.Ebs.DeleteOnTermination"] == "true"
    assert sent["NetworkInterface.1.DeleteOnTermination"] == "true"
    assert sent["TagSpecification.2.ResourceType"] == "volume"
    assert "--on-boot=20min" in base64.b64decode(sent["UserData"]).decode()


def test_lists_are_read_to_their_last_page(ec2):
    made = [ec2.add({"home": "mine"}).id for _ in range(5)]
    assert [each.id for each in asyncio.run(connect(ec2.url).instances("home", "mine"))] == made


def test_terminating_what_does_not_exist_says_so(ec2):
    assert asyncio.run(connect(ec2.url).terminate("i-none")) is False


@pytest.mark.parametrize(
    ("trouble", "error"),
    [
        (Refusal("InsufficientInstanceCapacity", 500), base.NoCapacity),
        (Refusal("VcpuLimitExceeded"), base.QuotaExceeded),
        (Refusal("UnauthorizedOperation", 403), base.NotAuthorised),
        (Refusal("RequestLimitExceeded", 503), base.Throttled),
        (Refusal("InvalidAMIID.NotFound"), base.BadRequest),
        (Refusal("InternalError", 500), base.NoAnswer),
        (LOSE_REPLY, base.NoAnswer),
    ],
)
def test_errors_are_named_and_never_retried(ec2, trouble, error):
    ec2.trouble["RunInstances"] = [trouble]
    with pytest.raises(error):
        asyncio.run(connect(ec2.url).launch(REQUEST))
    assert ec2.calls.count("RunInstances") == 1


def test_an_endpoint_that_is_down():
    with pytest.raises(base.NotSent):
        asyncio.run(connect(f"http://127.0.0.1:{needs.free_port()}").launch(REQUEST))


def test_every_adapter_is_registered():
    modules = {each.name for each in pkgutil.iter_modules(clouds.__path__)}
    assert modules - {"base", "user_data"} == set(clouds.ADAPTERS)
