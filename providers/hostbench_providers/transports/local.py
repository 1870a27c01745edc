import asyncio
import contextlib
import sys

from hostbench.probe import wire
from hostbench_providers.transports.base import Completed, read_to_end


class LocalTransport:
    async def run_python(self, program: bytes) -> Completed:
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            *wire.PYTHON_ARGUMENTS,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        assert process.stdin and process.stdout and process.stderr
        try:
            process.stdin.write(program)
            process.stdin.close()
            stdout, stderr = await asyncio.gather(
                read_to_end(process.stdout), read_to_end(process.stderr)
            )
            return Completed(await process.wait(), stdout, stderr)
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
