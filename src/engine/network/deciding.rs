//! Whether a run may connect: the deny list, then what allows it, and else the person.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::questions::{Answer, Question, RULE};
use super::visit::{Setback, Visit};
use crate::config::Env;
use crate::config::network::{ALLOW_HOSTS, DENY_HOSTS};
use crate::egress::{Deciding, Permit, Published, Requester, Terms, Wish};
use crate::engine::approvals::Refusal;
use crate::engine::locked;
use crate::engine::permission::{approval_timeout, plain_approval};
use crate::failure::Result;
use crate::guard::Grant;
use crate::ids::RunId;
use crate::protocol::{Approval, Denial, LogEntry, Reply, Status};
use crate::provider_api::{Destination, Host, Network, Reach};

/// Of one run, so that a scan of names cannot bury the person in them.
const MOST_QUESTIONS: usize = 20;
const TOOLS_REREAD: Duration = Duration::from_secs(2);

/// What allows a connection, as the log has it.
fn because(message: &str) -> LogEntry {
    LogEntry { message: Some(message.into()), ..LogEntry::default() }
}

fn approved(reach: &str) -> LogEntry {
    LogEntry { approved: Some(reach.into()), rules: vec![RULE.into()], ..LogEntry::default() }
}

impl Visit {
    /// By the settings, a grant, or an earlier yes.
    fn standing_permission(&self, terms: &Terms, wish: &Wish) -> Result<Option<LogEntry>> {
        let (Wish { to, reach }, policy) = (wish, &terms.policy);
        let mut listed = policy.allowed.iter().chain(policy.secrets.values().flatten());
        if listed.any(|rule| rule.matches(to) && rule.reach() >= *reach) {
            return Ok(Some(because("The settings list it.")));
        }
        // Services that listen only on this machine's loopback trust whoever reaches them.
        if policy.mode == Network::Open && *reach < Reach::Loopback {
            return Ok(Some(because("The network is open.")));
        }
        if let Some(Ok(())) = locked(&self.memory).answers.get(wish) {
            return Ok(Some(approved("once")));
        }
        let (grants, host) = (&self.engine.grants, to.host.to_string());
        let covers = |grant: &Grant| matches!(grant, Grant::Host { host: own, port, reach: far } if *own == host && *port == to.port && far >= reach);
        let used: Vec<_> = grants.in_force(&self.key, false)?.into_iter().filter(covers).take(1).collect();
        Ok(Some(LogEntry { grants: grants.identify(&self.key, &used)?, ..LogEntry::default() })
            .filter(|_| !used.is_empty()))
    }

    /// The mirrors and proxies of the caller's tools. Reading their settings for each run would double its time.
    fn tools_own_places(&self) -> Vec<Destination> {
        type Sighting = (Instant, Arc<Env>, Vec<Destination>);
        static LAST: Mutex<Option<Sighting>> = Mutex::new(None);
        let mut last = locked(&LAST);
        last.take_if(|(when, env, _)| when.elapsed() > TOOLS_REREAD || *env != self.call.env);
        let read = || {
            let (terms, packages) = self.current().ok()?;
            Some(
                packages.named().chain(terms.proxies.all().iter().map(|proxy| proxy.place.clone())).collect(),
            )
        };
        last.get_or_insert_with(|| (Instant::now(), self.call.env.clone(), read().unwrap_or_default()))
            .2
            .clone()
    }

    fn can_be_asked(&self) -> bool {
        (self.can_prompt && self.call.has_prompt()) || self.engine.approvals.approvers() > 0
    }

    fn question(&self, terms: &Terms, wish: &Wish, address: Option<IpAddr>) -> Result<Answer, Refusal> {
        let refusal = |reason, message: String| Refusal { reason, message };
        let mut memory = locked(&self.memory);
        if let Some(Err(refusal)) = memory.answers.get(wish) {
            return Err(refusal.clone());
        }
        if let Some(answer) = self.engine.questions.waiting_on(&self.key, wish) {
            return Ok(answer);
        }
        if !self.can_be_asked() {
            return Err(Refusal::no_approver());
        }
        let too_many = || refusal(Denial::Expired, "It asked about too many hosts at once.".into());
        if memory.questions >= MOST_QUESTIONS {
            return Err(too_many());
        }
        let timeout =
            approval_timeout(terms.settings.config()).map_err(|it| refusal(Denial::Expired, it.message))?;
        let (run, title) = (&self.entry.run, format!("Connect to {}?", wish.to));
        let approval = Approval {
            project: run.project.clone(),
            session: run.session.clone(),
            cwd: self.entry.cwd.clone(),
            ..plain_approval(&self.call, &run.backend, &title, self.command.clone(), timeout)
        };
        let call = self.can_prompt.then(|| self.call.clone());
        let (visit, wanted) = (self.this.clone(), wish.clone());
        let allow_once = Box::new(move || visit.upgrade().is_some_and(|visit| visit.allow_once(wanted)));
        let question = Question {
            key: self.key.clone(),
            wish: wish.clone(),
            address,
            approval,
            timeout,
            call,
            allow_once,
        };
        let answer = self.engine.ask_to_connect(question).ok_or_else(too_many)?;
        memory.questions += 1;
        // A no is remembered and logged even if every client has given up by then.
        let (visit, wish, followed) = (self.this.upgrade(), wish.clone(), answer.clone());
        self.asking.spawn(async move {
            visit.zip(followed.await.err()).map(|(visit, no)| visit.denied(&wish, address, no))
        });
        Ok(answer)
    }

    async fn ask(
        &self,
        terms: &Terms,
        wish: &Wish,
        address: Option<IpAddr>,
        deciding: Deciding,
    ) -> Result<LogEntry, Refusal> {
        let _waiting = {
            let mut memory = locked(&self.memory);
            memory.waiting.retain(|_, waiters| waiters.strong_count() > 0);
            let waiters = memory.waiting.get(wish).and_then(Weak::upgrade).unwrap_or_default();
            memory.waiting.insert(wish.clone(), Arc::downgrade(&waiters));
            waiters
        };
        let mut deciding = Some(deciding);
        // A "once" is for the command that was shown, so another run that waited with it asks for itself.
        loop {
            if self.engine.questions.take_pass(&self.key, wish) {
                self.allow_once(wish.clone());
            }
            if let Some(Ok(())) = locked(&self.memory).answers.get(wish) {
                return Ok(approved("once"));
            }
            let answer = self.question(terms, wish, address)?;
            locked(&self.memory).note(&wish.to, Setback::Waiting);
            deciding.take();
            match answer.await? {
                "once" if matches!(locked(&self.memory).answers.get(wish), Some(Ok(()))) => {
                    return Ok(approved("once"));
                }
                "once" => {}
                reach => return Ok(approved(reach)),
            }
        }
    }

    /// For the rest of the run. True if that is of any use, as a client of it still waits.
    fn allow_once(&self, wish: Wish) -> bool {
        let mut memory = locked(&self.memory);
        let is_awaited = memory.waiting.get(&wish).is_some_and(|waiters| waiters.strong_count() > 0);
        memory.answers.insert(wish, Ok(()));
        is_awaited && !memory.has_ended
    }

    fn denied(&self, wish: &Wish, address: Option<IpAddr>, refusal: Refusal) -> String {
        let resolves =
            address.map(|address| format!("It resolves to {address}, which needs a yes of its own. "));
        let advice = match refusal.reason {
            Denial::Refused => {
                locked(&self.memory).answers.insert(wish.clone(), Err(refusal.clone()));
                String::new()
            }
            _ => {
                let in_force = self.terms().ok().and_then(|terms| terms.settings.find(ALLOW_HOSTS));
                let list =
                    in_force.map_or_else(|| format!("hermes_sandbox.{ALLOW_HOSTS}"), |found| found.name);
                format!(" The user can also add it, with its port, to {list}.")
            }
        };
        let entry = LogEntry {
            status: Some(Status::Denied),
            reason: Some(refusal.reason),
            rules: vec![RULE.into()],
            ..LogEntry::default()
        };
        self.log_refused(
            &wish.to,
            format!("{}{}{advice}", resolves.unwrap_or_default(), refusal.message),
            entry,
        )
    }
}

#[async_trait]
impl Requester for Visit {
    fn run(&self) -> &RunId {
        &self.entry.run.run_id
    }

    fn terms(&self) -> Result<Arc<Terms>> {
        Ok(self.current()?.0)
    }

    async fn permit(
        &self,
        wish: &Wish,
        address: Option<IpAddr>,
        deciding: Deciding,
    ) -> Result<Permit, String> {
        let failed = |failure: crate::failure::Failure| self.refuse(&wish.to, failure.message);
        let (terms, packages) = self.current().map_err(failed)?;
        if !terms.policy.is_relayed {
            return Err(self.refuse(&wish.to, "The setting network has changed since it started.".into()));
        }
        if terms.policy.denied.iter().any(|rule| rule.matches(&wish.to)) {
            return Err(self.refuse(&wish.to, format!("The user has listed it in {DENY_HOSTS}.")));
        }
        let visited = |to: &Destination| locked(&self.memory).logged.iter().any(|wish| wish.to == *to);
        let (permit, entry) = match self.standing_permission(&terms, wish).map_err(failed)? {
            Some(entry) => (Permit::Plain, entry),
            None if packages.serve(wish, &self.engine.package_defaults, &terms.route, visited).await => {
                (Permit::Packages, because("A package manager of this machine downloads from it."))
            }
            None => {
                let answer = self.ask(&terms, wish, address, deciding).await;
                (Permit::Plain, answer.map_err(|refusal| self.denied(wish, address, refusal))?)
            }
        };
        self.log_allowed(wish, entry).map(|()| permit).map_err(failed)
    }

    fn refuse(&self, to: &Destination, reason: String) -> String {
        self.log_refused(to, reason, LogEntry { status: Some(Status::Blocked), ..LogEntry::default() })
    }

    fn failed(&self, to: &Destination, cause: &str) {
        locked(&self.memory).note(to, Setback::Failed(cause.into()));
    }

    fn reachable_ports(&self, listening: &dyn Fn() -> Vec<u16>) -> Vec<u16> {
        if self.can_be_asked() {
            return listening();
        }
        let on = |port| Destination { host: Host::localhost(), port };
        let granted = self.engine.grants.in_force(&self.key, false).unwrap_or_default().into_iter();
        let granted = granted.filter_map(|grant| match grant {
            Grant::Host { host, port, .. } => Some(Destination { host: Host::parse(&host)?, port }),
            _ => None,
        });
        let known: Vec<_> =
            granted.chain(self.tools_own_places()).filter(|to| to.host == Host::localhost()).collect();
        let rules = || self.policy.allowed.iter().chain(self.policy.secrets.values().flatten());
        // Most runs can reach none, and are spared the look.
        if known.is_empty() && !rules().any(|rule| rule.matches(&on(rule.port.unwrap_or(1)))) {
            return Vec::new();
        }
        listening()
            .into_iter()
            .filter(|port| known.contains(&on(*port)) || rules().any(|it| it.matches(&on(*port))))
            .collect()
    }

    fn complain(&self, text: &str) {
        self.call.reply(Reply::Notice(text.into()));
    }

    fn serves(&self, port: &Published) {
        self.announce(port);
    }
}
