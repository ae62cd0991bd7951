//! Gives a command its way out, and adds to its outcome what came of that.

use std::io::Write;
use std::sync::Arc;

use super::{Judged, Run};
use crate::egress::{Presence, Provisions, Site, Surroundings};
use crate::engine::network::{Origin, Visit};
use crate::engine::reporting::shorten;
use crate::engine::sandboxes::{Connection, Lease};
use crate::executor::Io;
use crate::failure::{Result, bail};
use crate::helper::message::{FileRequest, NewPath};
use crate::http::Route;
use crate::protocol::{Event, Outcome, Reply, Role, Streams, Subject};
use crate::provider_api::NetworkAccess;

/// For as long as a command or its job runs.
pub struct Networked {
    pub visit: Arc<Visit>,
    presence: Presence,
}

impl Networked {
    /// `goes_on` says that it has left a job.
    pub async fn conclude(&self, outcome: &mut Outcome, goes_on: bool) {
        let ports = self.presence.settle(goes_on).await;
        self.visit.see_caller_off(goes_on).await;
        self.visit.conclude(outcome, &ports);
    }
}

impl Run<'_> {
    /// Only a command has any use for the network.
    pub(super) async fn join_network(
        &mut self,
        lease: &Lease,
        connection: &Connection,
        judged: &Judged,
    ) -> Result<Option<Networked>> {
        let (Self { engine, call, route, .. }, Some(request)) = (&*self, self.request()) else {
            return Ok(None);
        };
        if route.network.is_relayed && !connection.has_helper {
            bail!(
                "`{}` cannot pass connections on without our helper, so nothing ran. `hermes-sandbox backends` says why it has none.",
                route.backend.name
            );
        }
        let command = match &judged.subject {
            Some(Subject::Script(text) | Subject::Code { source: text, .. }) => {
                shorten(&self.mask.for_approver().command(text).text)
            }
            _ => self.entry.run.command.clone(),
        };
        let is_terminal = matches!(request.streams, Streams::Terminal(_));
        // The caller's own prompt would compete with a command that reads its terminal, and a job's caller has moved on.
        let can_prompt = request.role != Role::Job && !is_terminal && !request.has_input;
        let visit = Visit::new(
            engine,
            call,
            route,
            Origin { entry: self.entry.clone(), command, mask: self.mask.clone(), can_prompt, is_terminal },
        );
        let viewers = engine.viewers.clone();
        let site = Site {
            sandbox: connection.sandbox.clone(),
            context: self.context.clone(),
            has_helper: connection.has_helper,
            surroundings: Surroundings {
                route: Route::of(&route.backend.settings).distrusting(|| engine.sandboxes.writable_folders()),
                sees_system: route.backend.description.has_host_paths(),
                own_folder: match connection.sandbox.network_access() {
                    NetworkAccess::Loopback => connection.facts.home.clone(),
                    _ => "/tmp".into(),
                },
            },
            ports_changed: Arc::new(move || viewers.publish(Event::Changed)),
        };
        let (presence, provisions) = lease.gateway().enter(site, &route.network, visit.clone()).await?;
        self.deliver(connection, &provisions).await?;
        self.provisions = provisions;
        Ok(Some(Networked { visit, presence }))
    }

    async fn deliver(&self, connection: &Connection, provisions: &Provisions) -> Result<()> {
        let command = &self.entry.run.command;
        for name in provisions.unset.iter().filter(|name| command.contains(*name)) {
            self.call.reply(Reply::Notice(format!(
                "${name} is listed under secrets, but set neither here nor in .env."
            )));
        }
        let (Some(bundle), files) = (provisions.bundle.clone(), self.files(connection)) else {
            return Ok(());
        };
        let size = bundle.text.len() as u64;
        // A command may have cleared /tmp.
        if files
            .stat(std::slice::from_ref(&bundle.path))
            .await?
            .first()
            .is_none_or(|entry| entry.size != size)
        {
            let to = NewPath { path: bundle.path.clone(), umask: Some(0o022), parents_under: None };
            let write = FileRequest::Write { to, mode: 0o644, size: Some(size), modified: None };
            files.send(write, Io::default(), None, move |to| to.write_all(bundle.text.as_bytes())).await?;
        }
        Ok(())
    }
}
