//! The text of each call into `assets/oneshot.sh`.

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::executor::request::ExecRequest;
use crate::executor::session;
use crate::failure::{Result, bail};
use crate::helper::message::{Greeting, RUN_TAG};
use crate::ids::random_hex;
use crate::provider_api::{Input, Launch, Transport};
use crate::text::{compact_script, quote};

static FUNCTIONS: LazyLock<String> = LazyLock::new(|| {
    compact_script(concat!(
        include_str!("../../../assets/processes.sh"),
        include_str!("../../../assets/oneshot.sh")
    ))
});
const PROGRAM_VARIABLE: &str = "HERMES_SANDBOX_PROGRAM";

/// Keeps `call` out of the argument list where it can. For [`Transport::Stream`] it must hold no secret.
pub fn launch(call: &str, transport: Transport, has_input: bool, timeout: Option<Duration>) -> Launch {
    let program = format!("{}hs_tag={RUN_TAG}\n{call}", *FUNCTIONS);
    let input = if has_input { Input::Open } else { Input::Empty };
    let shell = |script: &str, input| Launch::new(&["/bin/sh", "-c", script], input, timeout);
    match transport {
        Transport::Host | Transport::Stream => shell(&program, input),
        Transport::Command => shell(r#"eval "$(cat)""#, Input::Text(program)),
        Transport::Api => Launch {
            env: [(PROGRAM_VARIABLE.into(), program)].into(),
            ..shell(&format!(r#"eval "${PROGRAM_VARIABLE}""#), input)
        },
    }
}

/// What `hs_survey` found.
#[derive(Clone, Default)]
pub struct Survey {
    pub greeting: Greeting,
    scratch: String,
    /// On disk, where there is room for any stdin.
    temporary: String,
}

impl Survey {
    pub fn read(report: &[u8]) -> Self {
        let mut parts =
            report.split(|&byte| byte == 0).map(|part| String::from_utf8_lossy(part).into_owned());
        let [home, directory, shell, scratch, temporary] =
            std::array::from_fn(|_| parts.next().unwrap_or_default());
        Self { greeting: Greeting { home, directory, shell }, scratch, temporary }
    }
}

/// One run's text and files.
pub struct Run {
    id: String,
    directory: String,
    shell: String,
    setup: String,
    /// Empty when stdin is the launch's own.
    input_file: String,
    pub marker_half: String,
}

impl Run {
    pub fn new(request: &ExecRequest, survey: &Survey) -> Result<Self> {
        let directory = format!("{}/.hermes-sandbox-{}", survey.scratch, random_hex(8));
        let setup = session::setup(request, &Default::default(), &quote(&format!("{directory}/report")));
        if setup.contains('\0') {
            bail!("A shell cannot take a NUL in a command or a variable. Send it on stdin.");
        }
        let (id, shell) = (request.id.to_string(), survey.greeting.shell.clone());
        // Its length is a multiple of three, so that its base64 does not depend on what follows.
        Ok(Self { id, directory, shell, setup, input_file: String::new(), marker_half: random_hex(9) })
    }

    /// A setup that is too long for the launch, and the path at which the run will now look for it.
    pub fn take_setup_longer_than(&mut self, limit: usize) -> Option<(String, String)> {
        let path = format!("{}.setup", self.directory);
        let is_long = quote(&self.setup).len() > limit;
        is_long.then(|| (path.clone(), std::mem::replace(&mut self.setup, format!(". {}", quote(&path)))))
    }

    /// The path at which the run will now look for its stdin.
    pub fn read_input_from_file(&mut self, survey: &Survey) -> &str {
        self.input_file = format!("{}/.hermes-sandbox-{}.input", survey.temporary, random_hex(8));
        &self.input_file
    }

    /// `function` is `hs_run` or `hs_run_on_terminal`.
    pub fn start(&self, function: &str) -> String {
        let directory = quote(&self.directory);
        let program = format!("echo $$ >{directory}/pid; . {directory}/setup; {}", session::RUN);
        // The launch's environment holds this text, and a kill must not take it for a process of the run.
        let setup = quote(&self.setup).replace(&format!("{RUN_TAG}="), &format!("{RUN_TAG}''="));
        format!(
            "{} hs_late_output=0.05 hs_shell={} hs_quiet={} hs_half={} hs_encoded_half={} hs_program={} hs_setup={setup}\n{function}",
            self.identity(),
            quote(&self.shell),
            session::quiet_start(&self.shell).unwrap_or_default(),
            self.marker_half,
            STANDARD.encode(&self.marker_half),
            quote(&program),
        )
    }

    /// The run then reports its end, and removes its own files.
    pub fn kill(&self) -> String {
        format!("{}\nhs_stop_run :", self.identity())
    }

    pub fn kill_and_tidy(&self) -> String {
        format!("{}\nhs_stop_run hs_remove_files", self.identity())
    }

    fn identity(&self) -> String {
        let [id, directory, input] = [&self.id, &self.directory, &self.input_file].map(|text| quote(text));
        format!("hs_id={id} hs_dir={directory} hs_input={input}")
    }
}
