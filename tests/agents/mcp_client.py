"""The official MCP SDK as a client of `hermes-sandbox mcp`. Usage: mcp_client.py SCENARIO PROGRAM"""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from mcp.client.stdio import stdio_client

from mcp import ClientSession, StdioServerParameters, types

PROGRAM = sys.argv[2]


def ours(*arguments):
    return json.loads(subprocess.check_output([PROGRAM, *arguments, "--json"]))


@asynccontextmanager
async def connected(pinned=None, **options):
    """Starts the server as `integrate mcp` says to, with the few variables that the SDK passes on."""
    server = pinned or ours("integrate", "mcp", "--backend", "local")["mcpServers"]["hermes-sandbox"]
    async with (
        stdio_client(StdioServerParameters(**server)) as streams,
        ClientSession(*streams, **options) as session,
    ):
        assert (await session.initialize()).server_info.name == "hermes-sandbox"

        async def call(tool, progress=None, **arguments):
            result = await session.call_tool(tool, arguments, progress_callback=progress)
            return {
                **(result.structured_content or {}),
                "text": result.content[0].text,
                "failed": result.is_error,
            }

        yield session, call


async def until(condition):
    while not condition():
        await asyncio.sleep(0.05)


async def started(name):
    await until(lambda: Path(name).exists() and Path(name).read_text().endswith("\n"))
    return Path("/proc", Path(name).read_text().strip())


async def tools():
    async with connected() as (session, call):
        names = {tool.name for tool in (await session.list_tools()).tools}
        assert names >= {
            "run_command",
            "start_job",
            "read_job",
            "kill_job",
            "read_file",
            "write_file",
            "list_backends",
        }
        assert not [name for name in names if "approv" in name]

        ran = await call("run_command", command="mkdir sub; cd sub; export KEPT=1; echo out; exit 3")
        assert (ran["exit_code"], ran["stdout"], ran["text"]) == (3, "out\n", "out\n[exit code 3]"), ran
        assert (await call("run_command", command="echo $KEPT"))["stdout"] == "1\n"
        assert (await call("run_command", command="echo $KEPT$PWD", session="other", cwd="/"))[
            "stdout"
        ] == "/\n"
        assert (await call("run_command", command="sleep 600", timeout=0.2))["status"] == "timed_out"
        long = await call("run_command", command="seq 1000000")
        assert (
            long["truncated"] and long["output"].startswith("1\n") and long["output"].endswith("\n1000000\n")
        )
        assert len(long["text"]) < 51000
        assert "command" in (await call("run_command"))["text"]

        assert not (await call("write_file", path="a b/$(c).txt", content="一\n二\n三\n"))["failed"]
        assert Path("sub/a b/$(c).txt").read_text() == "一\n二\n三\n"
        assert (await call("read_file", path="a b/$(c).txt", offset=2, limit=1))["text"] == "二\n"
        assert (await call("read_file", path="absent", limit=1))["failed"]
        assert "Nobody is there" in (await call("write_file", path="~/.bashrc", content="x"))["text"]
        assert "credentials" in (await call("read_file", path="~/.ssh/id_rsa"))["text"]

        assert (await call("write_code", path="calc.py", content="print(17 * 23)", confirm=True))["written"]
        assert (await call("list_code"))["artifacts"] == ["calc.py"]
        assert (await call("run_code", codePath="calc.py"))["stdout"] == "391\n"

        job = (await call("start_job", command="echo first; echo $$ >../pid; sleep 600"))["job_id"]
        process, output = await started("pid"), ""
        while not output:
            read = await call("read_job", job_id=job)
            assert read["status"] == "running"
            output = read["output"]
        killed = await call("kill_job", job_id=job)
        assert (output, killed["status"], killed["output"]) == ("first\n", "interrupted", ""), killed
        await until(lambda: not process.exists())
        job = (await call("start_job", command="exit 5"))["job_id"]
        assert (await call("read_job", job_id=job, wait=100))["exit_code"] == 5
        assert (await call("read_job", job_id=job))["failed"]
    await until(lambda: [session["name"] for session in ours("sessions")] == ["other"])


async def progress_and_cancellation():
    async with connected() as (_, call):
        reports = []

        async def progress(amount, _total, message):
            reports.append((amount, message))

        running = asyncio.create_task(call("run_command", progress, command="echo $$ >pid; sleep 600"))
        process = await started("pid")
        await until(lambda: len(reports) >= 2 and reports[-1][1] == "Running")
        running.cancel()
        await until(lambda: not process.exists() and ours("log")[0]["status"] == "interrupted")
        assert (await call("run_command", command="true"))["exit_code"] == 0

        # The numbers rise through a call that starts and then waits.
        reports.clear()
        await call("write_code", path="slow.py", content="import time\ntime.sleep(2.5)", confirm=True)
        assert (await call("run_code", progress, codePath="slow.py"))["ok"]
        amounts = [amount for amount, _ in reports]
        assert len(amounts) >= 2 and amounts == sorted(set(amounts)), reports


async def elicitation():
    Path("build").mkdir()
    answers, questions = asyncio.Queue(), []

    async def elicit(_context, params):
        questions.append(params.message)
        return await answers.get()

    async with connected(elicitation_callback=elicit) as (_, call):
        for answer, reason in [
            (types.ElicitResult(action="decline"), "refused"),
            (types.ElicitResult(action="accept", content={}), "refused"),
            (types.ErrorData(code=types.INTERNAL_ERROR, message="no screen"), "no_approver"),
            (types.ElicitResult(action="accept", content={"approve": True}), None),
        ]:
            assert Path("build").exists()
            answers.put_nowait(answer)
            assert (await call("run_command", command="rm -rf build"))["reason"] == reason
        assert not Path("build").exists() and len(questions) == 4 and "rm -rf build" in questions[0]

        # The first answer wins, wherever it is given.
        running = asyncio.create_task(call("run_command", command="rm -rf build"))
        await until(lambda: len(questions) == 5)
        subprocess.check_call([PROGRAM, "approvals", "deny", ours("approvals")[0]["id"], "-m", "not today"])
        assert "not today" in (await running)["text"]


async def backends():
    config = Path(os.environ["HERMES_HOME"], "config.yaml")
    async with connected({"command": PROGRAM, "args": ["mcp"], "env": dict(os.environ)}) as (_, call):

        async def usable():
            return [backend["name"] for backend in (await call("list_backends"))["backends"]]

        assert "Nobody has chosen" in (await call("run_command", command="touch ran"))["text"]
        assert await usable() == []
        config.write_text("terminal: {backend: docker}\n")
        assert "may not use" in (await call("run_command", command="touch ran", backend="LOCAL"))["text"]
        assert (await call("run_command", command="touch ran"))["failed"]
        assert await usable() == ["docker"] and not Path("ran").exists()
        config.write_text("terminal: {backend: docker}\nhermes_sandbox: {agent_backends: [local]}\n")
        assert (await call("run_command", command="true", backend="local"))["backend"] == "local"


asyncio.run(globals()[sys.argv[1]]())
