//! Cases about one command: what goes in, and what comes out.

use super::trial::{Running, Trial, ensure, same, until};
use crate::failure::Result;
use crate::ids::random_hex;
use crate::protocol::{Followup, Operation, RunRequest, Status, Streams};
use crate::provider_api::{Command, TerminalSize};

pub async fn exit_codes(trial: &Trial) -> Result<()> {
    for (script, code) in [("exit 42", 42), ("exit 255", 255), ("no-such-program-here", 127)] {
        trial.script(script).await?.exited(code)?;
    }
    Ok(())
}

pub async fn arguments(trial: &Trial) -> Result<()> {
    let words = ["printf", "[%s]", "a b", "$HOME", "x'y", "", "*", "1\n2", "中\\"];
    let command = Command::Argv(words.map(String::from).into());
    let ran = trial.run(RunRequest { command, ..trial.in_folder("") }).await?;
    ran.printed("[a b][$HOME][x'y][][*][1\n2][中\\]")
}

pub async fn separate_streams(trial: &Trial) -> Result<()> {
    let ran = trial.script("printf one; printf two >&2; printf three").await?;
    same("stdout", &ran.exited(0)?.stdout, b"onethree")?;
    same("stderr", &ran.stderr, b"two")
}

pub async fn merged_streams(trial: &Trial) -> Result<()> {
    let request = trial.in_folder("printf a; printf b >&2; printf c; printf d >&2");
    trial.run(RunRequest { streams: Streams::Merged, ..request }).await?.printed("abcd")
}

pub async fn exact_output(trial: &Trial) -> Result<()> {
    let escapes: String = (0..=255).map(|byte| format!("\\{byte:03o}")).collect();
    let expected: Vec<u8> = (0..=255).chain(*b"\r\n\n\n").collect();
    trial.script(&format!(r"printf '{escapes}\r\n\n\n'")).await?.printed(expected)
}

pub async fn long_output(trial: &Trial) -> Result<()> {
    let ran = trial.script(r"head -c 2000000 /dev/zero | tr '\0' x; exit 3").await?;
    same("stdout", &ran.exited(3)?.stdout, &vec![b'x'; 2_000_000])
}

pub async fn streaming(trial: &Trial) -> Result<()> {
    let mut running =
        trial.start(trial.in_folder(&format!("echo first; {}; echo last", until("[ -e seen ]")))).await?;
    running.until_printed("first").await?;
    trial.script(": > seen").await?.exited(0)?;
    running.finish().await?.printed("first\nlast\n")
}

/// A pager or a prompt starts only where it finds a terminal.
pub async fn nobody_at_the_keyboard(trial: &Trial) -> Result<()> {
    trial.script("cat; if [ -t 0 ] || [ -t 1 ]; then echo terminal; fi; echo end").await?.printed("end\n")
}

pub async fn exact_input(trial: &Trial) -> Result<()> {
    // A prime period, so that a lost or repeated block shows.
    let input: Vec<u8> = (0..=255).chain([b'\n']).cycle().take(300_000).collect();
    let running = trial.start(RunRequest { has_input: true, ..trial.in_folder("cat") }).await?;
    let sender = running.connection.sender();
    let feed = async {
        for block in input.chunks(50_000) {
            sender.input(block).await?;
        }
        sender.send(Followup::InputEnd).await
    };
    let (fed, ran) = tokio::join!(feed, running.finish());
    ran?.printed(&input).and(fed)
}

pub async fn final_here_document(trial: &Trial) -> Result<()> {
    trial.script("cat > note <<'END'\nit's $HOME && make &\nEND").await?.printed("")?;
    trial.script("cat note").await?.printed("it's $HOME && make &\n")
}

pub async fn long_script(trial: &Trial) -> Result<()> {
    let body = format!("{}\n", "0123456789".repeat(10)).repeat(3000);
    let count = trial.script(&format!("wc -c <<'END'\n{body}END\n")).await?.text()?;
    same("stdout", count.trim().as_bytes(), body.len().to_string().as_bytes())
}

/// The error is in an expansion, as the guard would ask about text that it cannot parse.
pub async fn shell_error(trial: &Trial) -> Result<()> {
    let ran = trial.script("echo $((1 / 0))").await?;
    ran.exited(ran.outcome.exit_code.max(1))?;
    ensure(ran.stdout.len() + ran.stderr.len() > 0, "The shell's own message was lost.")?;
    trial.script("echo next").await?.printed("next\n")
}

pub async fn missing_directory(trial: &Trial) -> Result<()> {
    let cwd = Some(format!("{}/mistyped", trial.folder));
    let message = match trial.run(RunRequest { cwd, ..trial.in_folder("echo ran") }).await {
        Ok(ran) => {
            same("stdout", &ran.ended(Status::Error, 125)?.stdout, b"")?;
            ran.outcome.message.unwrap_or_default()
        }
        Err(failure) => failure.message,
    };
    ensure(message.contains("mistyped"), format!("The error does not name the directory: {message}"))
}

pub async fn variables(trial: &Trial) -> Result<()> {
    /// Prints the argument lists of the run's shell and of what started it, where there is a `/proc`.
    const ANCESTRY: &str = r#"pid=$$
        while [ -r "/proc/$pid/cmdline" ] && [ "$pid" != 1 ]; do
            tr '\0' ' ' < "/proc/$pid/cmdline"
            pid=$(sed -n 's/^PPid:[^0-9]*//p' "/proc/$pid/status")
        done"#;
    let canary = random_hex(12);
    let value = format!("{canary} 'a' \"$b\"\n\\");
    let mut request = trial.in_session(&format!("printf %s \"$TRIAL_GIVEN\"; {ANCESTRY}"));
    request.env.insert("TRIAL_GIVEN".into(), value.clone());
    let text = trial.run(request).await?.text()?;
    let (arrived, arguments) = text.split_at_checked(value.len()).unwrap_or((&text, ""));
    same("stdout", arrived.as_bytes(), value.as_bytes())?;
    ensure(!arguments.contains(&canary), "The variable's value is in a process's argument list.")?;
    trial.session_script(r#"echo "${TRIAL_GIVEN-gone}""#).await?.printed("gone\n")
}

pub async fn secrets(trial: &Trial) -> Result<()> {
    let mut client = trial.client.clone();
    for name in ["OPENROUTER_API_KEY", "TRIAL_PLAIN"] {
        client.caller.env.insert(name.into(), "from-the-caller".into());
    }
    let script = r#"if [ "${OPENROUTER_API_KEY-}" = from-the-caller ]; then echo leaked; fi
        echo "${TRIAL_PLAIN-absent}""#;
    let ran = Running::start(&client, Operation::Exec(trial.in_folder(script))).await?.finish().await?;
    ran.printed(if trial.has_host_paths { "from-the-caller\n" } else { "absent\n" })
}

pub async fn terminal(trial: &Trial) -> Result<()> {
    let resized = until(r#"[ "$(stty size)" = "40 100" ]"#);
    let script = format!(r#"stty size; read -r line; echo "got $line"; {resized}; exit 7"#);
    let streams = Streams::Terminal(TerminalSize { columns: 90, rows: 30 });
    let mut running =
        trial.start(RunRequest { streams, has_input: true, ..trial.in_folder(&script) }).await?;
    let sender = running.connection.sender();
    running.until_printed("30 90").await?;
    sender.input(b"typed\r").await?;
    running.until_printed("got typed").await?;
    sender.send(Followup::Resize(TerminalSize { columns: 100, rows: 40 })).await?;
    running.finish().await?.exited(7).map(drop)
}
