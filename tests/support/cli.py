import json
import subprocess
import sys
from dataclasses import dataclass

from hostbench_app.cli.main import run


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def is_refusal(self, status, *words):
        """One line, with the right exit status, that holds these words."""
        assert (self.status, self.out) == (status, ""), self
        (line,) = self.err.splitlines()
        assert all(word in line for word in words), line
        assert "Internal error" not in line
        return True


class Cli:
    def __init__(self, home, capsys):
        self.home, self._capsys = home, capsys

    def __call__(self, *arguments):
        self._capsys.readouterr()
        status = run(["--home", str(self.home.path), *map(str, arguments)])
        return Ran(status, *self._capsys.readouterr())

    def start(self, *arguments, **options):
        """As a process of its own."""
        command = [sys.executable, "-m", "hostbench_app", "--home", self.home.path, *arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(list(map(str, command)), text=True, **{**pipes, **options})

    def process(self, *arguments, **options):
        return finish(self.start(*arguments, **options))

    def configure(self, text):
        self.home.path.mkdir(exist_ok=True)
        self.home.config_file.write_text(text)

    def quarantined_ids(self):
        entries = self("quarantine", "list", "--json").json["entries"]
        return {each for entry in entries for each in entry["ids"]}


def finish(process):
    try:
        out, err = process.communicate(timeout=180)
    finally:
        process.kill()
    return Ran(process.returncode, out, err)
