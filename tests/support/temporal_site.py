"""A home on the temporal engine: the dev server, `serve`, workers, the SDKs and sshd, all real."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from temporalio.service import RPCError

from hostbench_fleet.engines import weekly
from hostbench_fleet.home import Home
from hostbench_fleet.launching import footprint
from hostbench_providers.transports.ssh import ensure_key
from support import needs
from support.clouds.bench import serving
from support.server import WRITE, Server
from support.sshd import Sshd
from support.standins import StandIns
from support.temporal import TEMPORAL_KEY, DevServer, Worker

QUEUE, WORDS = "aws-private", "words-of-the-host"
LAUNCH = ("launch", "aws/p5.48xlarge", "--max-cost", 100, "--yes", "--json")
LEASE = """[sweep.lease]
acquire = ["sh", "-c", "echo acquire $HOSTBENCH_HOST >> leases"]
release = ["sh", "-c", "echo release $HOSTBENCH_HOST >> leases"]
"""
_CHECKS = """[checks]
skip = ["cuda_readback"]
[checks.custom.stress]
command = ["gpu-burn"]
suites = ["loaded"]
deadline_seconds = 20
[checks.suites]
loaded = ["stress"]
[sweep]
suite = "loaded"
deep_suite = "loaded"
"""
_BURN = 'echo $$ >> "$0.starts"; [ ! -f "$0.slow" ] || exec sleep 15'


@contextlib.contextmanager
def running(folder, cuda_library, *, providers=("aws",), workers=1, timeout=8):
    with contextlib.ExitStack() as stack:
        yield Site(stack, folder, cuda_library, providers, timeout).start(workers)


class Site:
    def __init__(self, stack, folder, cuda_library, providers, timeout):
        self._stack, self.folder, self.workers = stack, folder, []
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("HOME", str(folder))
        self.temporal = DevServer(folder)
        stack.callback(self.temporal.stop)
        self.tools = StandIns(folder / "tools", cuda_library)
        self.tools.script("gpu-burn", _BURN)
        sshd = self.sshd = Sshd(folder / "sshd", self.tools.environment)
        stack.callback(sshd.stop)
        self.key = folder / "key"
        sshd.authorize(ensure_key(self.key))
        self.clouds = {p: stack.enter_context(serving(p, patch, folder)) for p in providers}
        for fake in self.clouds.values():
            fake.host_key, fake.page_size = sshd.host_key, 50
        self.ec2, self.home = self.clouds["aws"], Home(folder / "home")
        self.home.path.mkdir()
        ssh = f'[ssh]\nuser = "{sshd.user}"\nport = {sshd.port}\nhost_keys = "accept-new"\n'
        clouds = "".join(each.toml() for each in self.clouds.values())
        self.config = f"{self.temporal.toml(QUEUE, timeout)}{clouds}{ssh}{_CHECKS}"
        self.configure()
        self.server = Server(self.home)

    def start(self, workers):
        for _ in range(workers):
            self.add_worker()
        self._stack.enter_context(self.server)
        needs.wait_for(lambda: all(each.is_ready() for each in self.workers))
        return self

    def pause_schedule(self):
        """Once it has made its first sweep, so that `serve` sweeps only when a test says."""
        needs.wait_for(lambda: self.home.footprint.exists() and self.temporal.ask(self._has_swept))

    def configure(self, more=""):
        """`more` follows the keys of [sweep]."""
        self.home.config_file.write_text(f"{self.config}passive = false\n{more}")

    def add_worker(self):
        folder = self.folder / f"worker{len(self.workers)}"
        self.workers.append(
            worker := Worker(folder, self.temporal, QUEUE, self.server.url, self.key)
        )
        self._stack.callback(lambda: (worker.kill(), print(worker.log)))
        return worker

    @property
    def living(self):
        return [each for each in self.workers if each.process.poll() is None]

    @property
    def loads(self):
        starts = self.tools.folder / "gpu-burn.starts"
        return len(starts.read_text().split()) if starts.exists() else 0

    def schedule(self, client):
        return client.get_schedule_handle(weekly.name_of(footprint.read(self.home).home_id))

    @contextlib.contextmanager
    def holding_boots(self):
        """Until what it gives is called, cloud-init never ends."""
        before = (script := self.tools.folder / "cloud-init").read_text()
        (flag := self.tools.folder / "booting").touch()
        head, _, body = before.partition("\n")
        script.write_text(f'{head}\n[ ! -f {flag} ] || exec echo "status: running"\n{body}')
        try:
            yield flag.unlink
        finally:
            script.write_text(before)

    def given_away(self, text):
        """The secrets and the evidence that are in it."""
        keys = (WRITE, TEMPORAL_KEY, self.key.read_text().splitlines()[2])
        credentials = (each for fake in self.clouds.values() for each in fake.secrets)
        evidence = (WORDS, "NVRM", "<nvidia_smi_log", "status: running", "booting", "Traceback")
        return [each for each in (*keys, *credentials, *evidence) if each in text]

    async def _has_swept(self, client):
        await asyncio.sleep(0.5)
        with contextlib.suppress(RPCError):
            if not (described := await self.schedule(client).describe()).schedule.state.paused:
                return await self.schedule(client).pause()
            return described.info.num_actions and not described.info.running_actions


def beside(helper, command):
    """Signals go to the main thread, so the command has that."""
    with ThreadPoolExecutor(1) as pool:
        helping = pool.submit(helper)
        ran = command()
        helping.result()
    return ran
