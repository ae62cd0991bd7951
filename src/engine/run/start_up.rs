//! Reads `terminal.shell_init_files` into a session, once, before its first command is judged.

use std::time::Duration;

use super::{Judged, Run};
use crate::config::Env;
use crate::config::secrets;
use crate::engine::route::absolute;
use crate::engine::sandboxes::Connection;
use crate::executor::{ExecRequest, Io, Output, SessionState, needs_terminal};
use crate::failure::{Failure, Result, bail};
use crate::protocol::{Reply, Subject};
use crate::provider_api::Command;
use crate::text::{quote, span, visible};

const KEY: &str = "shell_init_files";
/// What Hermes reads under `auto_source_bashrc`.
const USUAL_FILES: [&str; 3] = ["~/.profile", "~/.bash_profile", "~/.bashrc"];
const TIME_LIMIT: Duration = Duration::from_secs(60);

impl Run<'_> {
    /// True if it read any, so that the command must be judged again.
    pub(super) async fn read_start_up_files(
        &mut self,
        connection: &Connection,
        judged: &Judged,
    ) -> Result<bool> {
        let is_command = matches!(judged.subject, Some(Subject::Script(_) | Subject::Code { .. }));
        if !is_command || judged.state.start_up_exports.is_some() {
            return Ok(false);
        }
        let (backend, before) = (&self.route.backend, &judged.state);
        let has_host_paths = backend.description.has_host_paths();
        let listed = backend.settings.list(KEY)?;
        // A person's own command has been through these already.
        let takes_usual = listed.is_empty() && has_host_paths && self.call.caller.is_agent;
        let files = match takes_usual && backend.settings.flag("auto_source_bashrc")? {
            true => USUAL_FILES.map(String::from).into(),
            false if listed.is_empty() => return Ok(false),
            false => listed,
        };
        let home = judged.input.place().home;
        let files: Vec<_> = files.iter().map(|file| absolute(file, home, home)).collect();
        let (mut after, missing) = self.source(connection, before, &files).await?;
        // The setting may be meant for this machine, so elsewhere it is told once for each session.
        if !takes_usual && (has_host_paths || self.route.key.name.is_some()) {
            let told = |file| {
                format!("terminal.{KEY} names {}, which `{}` does not have.", visible(file), backend.name)
            };
            missing.into_iter().for_each(|file| self.call.reply(Reply::Notice(told(file))));
        }

        let is_new = |name: &String, value: &Option<String>| before.exports.get(name) != Some(value);
        let secret_keys = self.catalog.secret_keys();
        let is_secret = |name: &String| {
            self.route.network.secrets.contains_key(name)
                || has_host_paths
                    && !self.inherited.contains_key(name)
                    && secrets::is_withheld(&backend.settings, &secret_keys, name)
        };
        after.exports.retain(|name, value| {
            !is_new(name, value)
                || !value.as_ref().is_some_and(|value| is_secret(name) || needs_terminal(name, value))
        });
        after.variables.retain(|name, _| before.variables.contains_key(name) || !is_secret(name));
        let made = after.exports.iter().filter(|(name, value)| is_new(name, value));
        let made: Env = made.filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect();
        let after = SessionState { cwd: before.cwd.clone(), start_up_exports: Some(made), ..after };
        self.engine.sessions.change(&self.route.key, before, after.clone());
        self.first_state = Some(after);
        Ok(true)
    }

    /// The placeholders come with each command.
    fn without_secrets(&self) -> Env {
        let (settings, bound) = (&self.route.backend.settings, &self.route.network.secrets);
        let values = bound.keys().filter_map(|name| settings.config().variable(name, settings.env()));
        let values: Vec<_> =
            values.map(|(value, _)| value).filter(|it| it.len() >= secrets::SHORTEST_SECRET).collect();
        let mut env = self.inherited.clone();
        env.retain(|name, value| {
            !bound.contains_key(name) && !values.iter().any(|it| value.contains(it.trim()))
        });
        env
    }

    /// Gives the state that the files leave, and those that are missing.
    async fn source<'f>(
        &self,
        connection: &Connection,
        before: &SessionState,
        files: &'f [String],
    ) -> Result<(SessionState, Vec<&'f String>)> {
        // It prints a letter for each file that it gets past.
        let step = |file: &String| {
            let file = quote(file);
            format!("if [ -f {file} ]; then . {file} >/dev/null && printf r || printf f; else printf m; fi; ")
        };
        // Many a `.bashrc` gives these `-i`, with which they would do nothing here.
        let script = files.iter().map(step).collect::<String>() + "unalias cp mv rm 2>/dev/null";
        let request = ExecRequest {
            state: before.clone(),
            keeps_state: true,
            inherited: self.without_secrets(),
            timeout: Some(TIME_LIMIT),
            limits: self.limits(),
            ..ExecRequest::new(Command::Script(script))
        };
        let stop = self.call.stop.child_token();
        let running = Output::collect(async |output| {
            let io = Io { output, stop: stop.clone(), ..Io::default() };
            connection.executor.exec(&self.context, request, io).await
        });
        let timing = async {
            tokio::time::sleep(TIME_LIMIT).await;
            stop.cancel();
            std::future::pending().await
        };
        let (ending, [letters, errors]) = tokio::select! { ran = running => ran, never = timing => never };
        let ending = ending.map_err(Failure::from)?;
        if let Some(file) = files.get(letters.len()) {
            let fault = if stop.is_cancelled() {
                format!("took over {}", span(TIME_LIMIT))
            } else {
                "ended the shell".into()
            };
            bail!(
                "The start-up file {} {fault}, so nothing ran. Mend it, or change terminal.{KEY}.",
                visible(file)
            );
        }
        if let Some(error) =
            String::from_utf8_lossy(&errors).lines().next().filter(|_| letters.contains(&b'f'))
        {
            self.call.reply(Reply::Notice(format!(
                "A start-up file failed: {:.300}",
                visible(&self.mask.apply(error))
            )));
        }
        // What they leave running, such as an agent for keys, is not this run's job.
        ending.job.into_iter().for_each(|job| drop(tokio::spawn(job(Io::default()))));
        let missing = files.iter().zip(letters).filter(|(_, letter)| *letter == b'm').map(|(file, _)| file);
        Ok((ending.state.unwrap_or_else(|| before.clone()), missing.collect()))
    }
}
