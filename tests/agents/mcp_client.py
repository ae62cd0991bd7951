"""The official MCP SDK as a client of `hermes-sandbox mcp`. Usage: mcp_client.py SCENARIO PROGRAM MODE"""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client, MCPError, StdioServerParameters, types

PROGRAM, MODE = sys.argv[2:]
YES = types.ElicitResult(action="accept", content={"approve": True})


def ours(*arguments):
    return json.loads(subprocess.check_output([PROGRAM, *arguments, "--json"]))


@asynccontextmanager
async def connected(pinned=None, **options):
    """Starts the server as `integrate mcp` says to, with the few variables that the SDK passes on."""
    server = pinned or ours("integrate", "mcp", "--backend", "local")["mcpServers"]["hermes-sandbox"]
    name = types.Implementation(name="trial", version="1")
    async with Client(StdioServerParameters(**server), mode=MODE, client_info=name, **options) as session:
        assert session.protocol_version == ("2025-11-25" if MODE == "legacy" else "2026-07-28")

        async def call(tool, progress=None, **arguments):
            result = await session.call_tool(tool, arguments, progress_callback=progress)
            return {
                **(result.structured_content or {}),
                "text": result.content[0].text,
                "failed": result.is_error,
            }

        yield session, call


def answer_elsewhere(verb, *flags):
    subprocess.check_call([PROGRAM, "approvals", verb, ours("approvals")[0]["id"], *flags])


async def until(condition):
    while not condition():
        await asyncio.sleep(0.05)


async def started(name):
    await until(lambda: Path(name).exists() and Path(name).read_text().endswith("\n"))
    return Path("/proc", Path(name).read_text().strip())


async def tools():
    async with connected() as (session, call):
        listed = (await session.list_tools()).tools
        names = {tool.name for tool in listed}
        harmless = {tool.name for tool in listed if tool.annotations.read_only_hint}
        assert harmless == {
            "read_file",
            "list_files",
            "search_files",
            "read_job",
            "list_backends",
            "list_changes",
            "list_code",
        }
        for tool in listed:
            for argument in tool.input_schema["properties"].values():
                assert isinstance(argument["type"], str) and "format" not in argument, (tool.name, argument)
        assert (await session.list_resources()).resources == []
        assert (await session.list_resource_templates()).resource_templates == []
        assert (await session.list_prompts()).prompts == []
        # A client that is pinned to a revision does not ask for them.
        assert MODE[0].isdigit() or str(Path.cwd()) in session.instructions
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
        assert (ran["exit_code"], ran["stdout"], ran["changes"]["added"]) == (3, "out\n", 1), ran
        assert ran["text"] == "out\n[in the project: 1 added]\n[exit code 3]"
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
        assert not (await call("edit_file", path="a b/$(c).txt", old_string="二", new_string="2"))["failed"]
        assert (await call("search_files", pattern=r"\d"))["text"] == "a b/$(c).txt:2:2\n"
        assert (await call("list_files"))["text"] == "a b/\na b/$(c).txt\n"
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
        # From 2026-07-28 on, a client that fails to ask does not tell the server.
        broken = (types.ErrorData(code=types.INTERNAL_ERROR, message="no screen"), "no_approver")
        for answer, reason in [
            (types.ElicitResult(action="decline"), "refused"),
            (types.ElicitResult(action="accept", content={}), "refused"),
            broken if MODE == "legacy" else (types.ElicitResult(action="cancel"), "refused"),
            (YES, None),
        ]:
            assert Path("build").exists()
            answers.put_nowait(answer)
            assert (await call("run_command", command="rm -rf build"))["reason"] == reason
        assert not Path("build").exists() and len(questions) == 4 and "rm -rf build" in questions[0]

        # The first answer wins, wherever it is given.
        running = asyncio.create_task(call("run_command", command="rm -rf build"))
        await until(lambda: len(questions) == 5)
        assert ours("approvals")[0]["caller"] == "trial (MCP)"
        answer_elsewhere("deny", "-m", "not today")
        if MODE != "legacy":
            answers.put_nowait(YES)
        assert "not today" in (await running)["text"]


async def approvals_of_code_and_files():
    questions, verdicts = [], [False, True, True, True]

    async def elicit(_context, params):
        questions.append(params.message)
        return types.ElicitResult(action="accept", content={"approve": verdicts.pop(0)})

    Path("build").mkdir()
    async with connected(elicitation_callback=elicit) as (_, call):
        source = "import shutil\nshutil.rmtree('build')\nopen('ran', 'a').write('x')"
        await call("write_code", path="clean.py", content=source, confirm=True)
        assert not (await call("run_code", codePath="clean.py"))["ok"] and Path("build").exists()
        assert (await call("run_code", codePath="clean.py"))["ok"] and not Path("build").exists()
        assert Path("ran").read_text() == "x" and "rmtree" in questions[0]

        # More than the daemon holds while it waits.
        content = "# line\n" * 500_000
        assert not (await call("write_file", path="~/.bashrc", content=content))["failed"]
        assert (Path.home() / ".bashrc").read_text() == content
        job = (await call("start_job", command="rm -rf build; echo done"))["job_id"]
        assert (await call("read_job", job_id=job, wait=100))["output"] == "done\n" and not verdicts


async def request_state():
    """The two requests of a call that asks, sent one by one."""
    arguments = {"command": "rm -rf build; echo ran >>count; echo done"}

    def runs():
        return len(Path("count").read_text().split()) if Path("count").exists() else 0

    async with connected(elicitation_callback=lambda *_: sys.exit("The server sent a request")) as (
        client,
        _,
    ):

        async def send(state=None, answer=None, tool="run_command", given=arguments):
            responses = answer and {"approval": answer}
            return await client.session.call_tool(
                tool, given, request_state=state, input_responses=responses, allow_input_required=True
            )

        async def is_refused(*request):
            try:
                await send(*request)
            except MCPError as error:
                return error.code == types.INVALID_PARAMS
            return False

        # An answer that comes with no question counts for nothing.
        first = await send(None, YES)
        assert "rm -rf build" in first.input_requests["approval"].params.message
        (approval,) = ours("approvals")
        for state in ["0" * 32, approval["id"]]:
            assert await is_refused(state, YES)
        assert await is_refused(first.request_state, YES, "run_command", {"command": "echo ran >>count"})
        assert await is_refused(first.request_state, YES, "start_job")
        # Without an answer, the same approval is put again.
        again = await send(first.request_state)
        assert await is_refused(first.request_state, YES)
        assert [waiting["id"] for waiting in ours("approvals")] == [approval["id"]] and runs() == 0
        assert (await send(again.request_state, YES)).structured_content["output"] == "done\n"
        assert await is_refused(again.request_state, YES) and runs() == 1

        # A yes from elsewhere runs it at once, and the client is told so, whatever it answers.
        asked = await send()
        answer_elsewhere("approve")
        await until(lambda: runs() == 2)
        late = await send(asked.request_state, types.ElicitResult(action="decline"))
        assert late.structured_content["output"] == "done\n" and runs() == 2

        config = Path(os.environ["HERMES_HOME"], "config.yaml")
        config.write_text("approvals: {timeout: 1}\n")
        asked = await send(given={"command": "git push --force; echo ran >>count"})
        await until(lambda: not ours("approvals"))
        late = await send(asked.request_state, YES, given={"command": "git push --force; echo ran >>count"})
        assert late.structured_content["reason"] == "expired"

        config.write_text("approvals: {timeout: 100000}\n")
        await send()
        assert ours("approvals")
    await until(lambda: not ours("approvals"))
    assert runs() == 2


async def backends():
    config = Path(os.environ["HERMES_HOME"], "config.yaml")
    undecided = {name: value for name, value in os.environ.items() if name != "TERMINAL_ENV"}
    async with connected({"command": PROGRAM, "args": ["mcp"], "env": undecided}) as (_, call):

        async def usable():
            return [backend["name"] for backend in (await call("list_backends"))["backends"]]

        assert "may not use" in (await call("run_command", command="touch ran", backend="local"))["text"]
        assert await usable() == ["jail"]
        config.write_text("terminal: {backend: docker}\n")
        assert "may not use" in (await call("run_command", command="touch ran", backend="LOCAL"))["text"]
        assert (await call("run_command", command="touch ran"))["failed"]
        assert await usable() == ["docker"] and not Path("ran").exists()
        config.write_text("terminal: {backend: docker}\nhermes_sandbox: {agent_backends: [local]}\n")
        assert (await call("run_command", command="true", backend="local"))["backend"] == "local"


asyncio.run(globals()[sys.argv[1]]())
