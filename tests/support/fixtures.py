import pytest

from hostbench_fleet.home import Home
from support.cli import Cli
from support.fake_ec2 import FakeEc2
from support.gpu_libraries import build_cublas
from support.sshd import Sshd
from support.standins import StandIns, build_library


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


@pytest.fixture
def cli(home, capsys):
    return Cli(home, capsys)


@pytest.fixture(scope="session")
def cuda_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("cuda"))


@pytest.fixture(scope="session")
def cublas_library(tmp_path_factory):
    return build_cublas(tmp_path_factory.mktemp("cublas"))


@pytest.fixture
def tools(tmp_path, cuda_library):
    return StandIns(tmp_path / "tools", cuda_library)


@pytest.fixture
def machine(tools, monkeypatch):
    """Makes this machine an 8 x H100 host."""
    for name, value in tools.environment.items():
        monkeypatch.setenv(name, value)
    return tools


@pytest.fixture
def sshd(tmp_path, tools):
    server = Sshd(tmp_path / "sshd", tools.environment)
    yield server
    server.stop()


@pytest.fixture
def ec2():
    server = FakeEc2()
    yield server
    server.stop()


@pytest.fixture
def aws(cli, ec2, sshd):
    """A home whose AWS is the fake, and whose instances are the sshd."""
    ec2.host_key, ec2.on_key = sshd.host_key, sshd.authorize
    cli.configure(
        f'[clouds.aws]\nregion = "us-east-1"\nimage = "ami-0123456789abcdef0"\n'
        f'subnet = "subnet-0123456789abcdef0"\nendpoint_url = "{ec2.url}"\n'
        f'[ssh]\nuser = "{sshd.user}"\nport = {sshd.port}\n'
    )
    return ec2
