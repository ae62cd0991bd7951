//! Code artifacts: an agent's code kept as a lasting tool, run on a backend or through Make, and never
//! holding a credential.

mod artifacts;
mod contract;
mod credentials;
pub mod make;
mod program;
mod run;
mod store;

pub use artifacts::Written;
use async_trait::async_trait;
pub use contract::{CodeRun, Mode, Report};
pub use credentials::REDACTED;

use crate::client::{Client, Follower, Step};
use crate::config::{Config, Field, FieldKind};
use crate::failure::Result;
use crate::protocol::{Action, Outcome, OutsideCall, Status, Target};

/// One caller's artifacts and settings.
pub struct CodeTools<'a> {
    client: Client,
    target: Target,
    config: Config,
    store: Box<dyn store::Store>,
    handler: &'a dyn ReplyHandler,
}

/// Reads a request's replies, and shows its approvals at the caller's prompt, if any.
#[async_trait]
pub trait ReplyHandler: Sync {
    /// Returns `None` when the request starts, or its outcome.
    async fn attend(&self, follower: &mut Follower) -> Result<Option<Outcome>>;

    async fn attend_to_end(&self, follower: &mut Follower) -> Result<Outcome> {
        loop {
            if let Some(outcome) = self.attend(follower).await? {
                return Ok(outcome);
            }
        }
    }
}

/// For a caller with no prompt of its own.
pub struct Unattended;

#[async_trait]
impl ReplyHandler for Unattended {
    async fn attend(&self, follower: &mut Follower) -> Result<Option<Outcome>> {
        loop {
            match follower.next().await? {
                Step::Done(outcome) => return Ok(Some(outcome)),
                Step::Started(_) => return Ok(None),
                _ => {}
            }
        }
    }
}

impl<'a> CodeTools<'a> {
    pub fn open(client: Client, target: Target, handler: &'a dyn ReplyHandler) -> Result<Self> {
        let config = Config::load(client.home())?;
        let store = store::open(&config, &client.caller.env)?;
        Ok(Self { client, target, config, store, handler })
    }

    /// Does `work` as an entry of the log, after a yes if there is a reason to ask. `work` gives its result,
    /// an exit code, and what viewers are shown. The inner error is a refusal.
    async fn logged<T>(
        &self,
        call: OutsideCall,
        work: impl Future<Output = Result<(T, i32, String)>>,
    ) -> Result<Result<T, Outcome>> {
        let mut follower = Follower::new(self.client.open(Action::Outside(Box::new(call))).await?, None, 0);
        if let Some(refused) = self.handler.attend(&mut follower).await? {
            return Ok(Err(refused));
        }
        let result = tokio::select! {
            result = work => result,
            // It was interrupted, or its caller has given up.
            ended = self.handler.attend_to_end(&mut follower) => return ended.map(Err),
        };
        let (outcome, shown) = match &result {
            Ok((_, exit_code, shown)) => {
                (Outcome { exit_code: *exit_code, ..Outcome::new(Status::Exited, None) }, shown.as_str())
            }
            Err(failure) => (Outcome::from(failure.clone()), ""),
        };
        // The work is done, so a failure to report it is ignored.
        if follower.sender().report(shown, outcome).await.is_ok() {
            let _ = Unattended.attend_to_end(&mut follower).await;
        }
        Ok(Ok(result?.0))
    }
}

/// The keys that `config` knows for us, by their whole path.
pub fn fields() -> Vec<Field> {
    let id = || FieldKind::Integer { least: 1, most: i64::MAX };
    let keys = [
        ("code.folder", FieldKind::Text),
        ("code.store", FieldKind::choice(&["folder", "drive"])),
        ("code.drive_prefix", FieldKind::Text),
        ("code.drive_api_scenario", id()),
        ("code.drive_read_scenario", id()),
        ("code.drive_write_scenario", id()),
        ("make.zone", FieldKind::Text),
        ("make.team_id", id()),
        ("make.scenario_id", id()),
        ("make.connection_id", id()),
        ("make.request_id", FieldKind::Text),
        ("make.runner_url", FieldKind::Text),
    ];
    keys.map(|(key, kind)| Field::new(&format!("hermes_sandbox.{key}"), key, kind, "")).into()
}
