//! Turns a run into what the helper starts: the program itself where that will do, else a shell.

use crate::config::Env;
use crate::executor::request::ExecRequest;
use crate::executor::session;
use crate::helper::lookup::find_program;
use crate::helper::message::{Exec, Greeting, Program, RUN_TAG, Streams};
use crate::provider_api::{Command, Transport};

fn exec(request: &ExecRequest, program: Program) -> Exec {
    let (run, streams, job_log) = (request.id.to_string(), request.streams, request.job_log.clone());
    Exec { run, program, streams, job_log, mirror: request.mirror.clone(), ..Exec::default() }
}

/// Only for this machine.
pub fn direct(request: &ExecRequest) -> Option<Exec> {
    let Command::Argv(argv) = &request.command else { return None };
    let is_plain = matches!(request.streams, Streams::Apart | Streams::Merged);
    if !is_plain || session::may_change_state(request) || request.state.umask().is_some() {
        return None;
    }
    let (cwd, mut variables) = (request.directory(), session::variables(request));
    let path = argv.first().filter(|_| variables.get("PATH").is_some_and(Option::is_some))?.clone();
    variables.insert("PWD", Some(cwd));
    let env = variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect();
    let (argv, limits) = (argv.clone(), request.limits.clone());
    Some(exec(request, Program { path, argv, cwd: cwd.into(), env, clears_env: true, limits }))
}

pub fn in_shell(request: &ExecRequest, greeting: &Greeting, transport: Transport, has_input: bool) -> Exec {
    let (is_host, is_terminal) = (transport == Transport::Host, request.is_terminal());
    let bash = |path| find_program("bash", path, "/");
    let bash =
        is_host.then(|| bash(request.inherited.get("PATH").map(String::as_str)).or_else(|| bash(None)));
    let path = bash.flatten().map_or_else(|| greeting.shell.clone(), |bash| bash.to_string_lossy().into());
    let waiting = if is_terminal { "" } else { "read -r _ || exit; " };
    let name = path.rsplit('/').next().unwrap_or_default();
    let script = format!(r#"{waiting}. "$1"; {}"#, session::RUN);
    let argv = [name].into_iter().chain(session::quiet_start(&path)).chain(["-c", &script, name]);
    let argv = argv.map(String::from).collect();

    // On this machine the shell starts with the caller's variables. Elsewhere its setup exports them.
    let mut env = if is_host { request.inherited.clone() } else { Env::new() };
    let stdin = if has_input { "" } else { "exec </dev/null\n" };
    let setup = Some(format!("{stdin}{}", session::setup(request, &env, r#""$2"; set --"#)));
    let keeps_spare = transport != Transport::Api && !is_terminal;
    env.extend((!keeps_spare).then(|| (RUN_TAG.into(), request.id.to_string())));
    let (env, limits) = (env.into_iter().collect(), request.limits.clone());
    let program = Program { path, argv, cwd: "/".into(), env, clears_env: is_host, limits };
    Exec { setup, keeps_spare, ..exec(request, program) }
}
