//! One key that allows what a command has just failed on.

use jiff::{SignedDuration, Timestamp};
use ratatui::text::{Line, Span};

use super::App;
use super::effect::{Effect, Ticket};
use super::widgets::theme::{CAUTION, KEY, strong};
use crate::client::decode;
use crate::config::edit::Change;
use crate::failure::Result;
use crate::helper::lookup::SYSTEM_PATH;
use crate::protocol::{self, Outcome, RunRequest, Target};
use crate::provider_api::{Command, Remedy};
use crate::text::quote_all;

/// A key that comes sooner after one offer has replaced another was meant for the first.
const READING_TIME: SignedDuration = SignedDuration::from_secs(1);

/// It stays until it is taken, dismissed or replaced.
pub struct Offer {
    remedy: Remedy,
    backend: String,
    usable_from: Timestamp,
}

impl App {
    pub fn note_remedy(&mut self, outcome: &Outcome) {
        let is_new = |remedy: &Remedy| self.offer.as_ref().is_none_or(|offer| offer.remedy != *remedy);
        if let Some(remedy) = outcome.remedy.clone().filter(is_new) {
            self.toast = None;
            let usable_from = if self.offer.is_some() { self.now + READING_TIME } else { self.now };
            self.offer =
                Some(Offer { remedy, backend: outcome.backend.clone().unwrap_or_default(), usable_from });
        }
    }

    pub fn offer_line(&self, is_typing: bool) -> Option<Line<'static>> {
        let Offer { remedy, backend, .. } = self.offer.as_ref()?;
        let (deed, object, end) = match remedy {
            Remedy::Path { path, writable, .. } => {
                let verb = if *writable { "change" } else { "read" };
                (format!(" to let {backend} {verb} "), self.host_path(path), " from now on.".into())
            }
            Remedy::Command { argv, cwd } => (
                " to run ".into(),
                quote_all(argv),
                format!(" outside {backend}, in {}.", self.host_path(cwd)),
            ),
        };
        let key = Span::styled(if is_typing { "ctrl-y" } else { "A" }, KEY);
        Some(
            vec![Span::styled("! ", CAUTION), "Press ".into(), key, deed.into(), strong(object), end.into()]
                .into(),
        )
    }

    pub fn take_offer(&mut self) {
        // An alarm takes its place on screen.
        let is_shown = self.changes.alarm.is_none();
        let Some(offer) = self.offer.take_if(|offer| is_shown && offer.usable_from <= self.now) else {
            return;
        };
        match offer.remedy {
            Remedy::Path { key, item, .. } => {
                let done = format!("Added {item} to {key}. Run the command again.");
                let outdated = item
                    .strip_suffix(":rw")
                    .map(|path| Change::Remove { path: key.clone(), item: format!("{path}:ro") });
                let changes = outdated.into_iter().chain([Change::Append { path: key, item }]);
                self.effects.push(Effect::Save(changes.collect(), done));
            }
            Remedy::Command { argv, cwd } => {
                let Some(host) = self.backends.all().iter().find(|row| row.provider.is_host()) else {
                    return;
                };
                let target =
                    Target { backend: Some(host.name.clone()), project: Some(cwd), ..Target::default() };
                let ticket = Ticket::Remedy(quote_all(&argv));
                // The person's own may lead into the project.
                let env = [("PATH", SYSTEM_PATH), ("LD_LIBRARY_PATH", "")]
                    .map(|(name, value)| (name.into(), value.into()))
                    .into();
                let request = RunRequest { env, ..RunRequest::new(target, Command::Argv(argv)) };
                self.effects.push(Effect::Call(ticket, protocol::Action::run(request)));
            }
        }
    }

    pub fn on_remedy(&mut self, command: &str, done: Result<serde_json::Value>) {
        match done.and_then(decode::<Outcome>) {
            Ok(outcome) if outcome.succeeded() => self.say(format!("Ran {command}.")),
            Ok(outcome) => {
                let cause =
                    outcome.message.unwrap_or_else(|| format!("It exited with {}.", outcome.exit_code));
                self.complain(format!("{command} failed. {cause}"));
            }
            Err(failure) => self.complain(failure),
        }
    }
}
