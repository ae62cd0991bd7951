//! Puts an operation before the guard and, if need be, before a person.

use super::{Judged, Run, label, subject_of};
use crate::config::Env;
use crate::engine::approvals::Refusal;
use crate::engine::copy::Upload;
use crate::engine::judge::GuardInput;
use crate::engine::permission::{self, ApprovalRequest, IN_THE_AGENT};
use crate::engine::preview;
use crate::engine::project::mirrored;
use crate::engine::route::{Facts, absolute};
use crate::engine::sandboxes::Connection;
use crate::engine::summons::has_tmux_client;
use crate::executor::SessionState;
use crate::failure::Result;
use crate::guard::{self, Judgement, Verdict};
use crate::protocol::{Operation, Outcome, OwnPrompt, Status, Streams, Subject};

fn denied(judgement: &Judgement, refusal: Refusal) -> Outcome {
    permission::denied(&permission::objection(judgement), judgement.rules(), refusal)
}

/// All that a question rests on. A hook and its wrapper have other variables, so those count by what they lead to.
fn fingerprint(subject: guard::Subject, judged: &Judged) -> String {
    let place = judged.input.place();
    let asked = (subject.text(), place.cwd, &judged.judgement.findings, &place.sights.files);
    blake3::hash(format!("{asked:?}").as_bytes()).to_string()
}

impl Run<'_> {
    fn for_guard<'s>(&self, subject: &'s Subject) -> guard::Subject<'s> {
        match (subject, self.operation) {
            (Subject::Script(script), _) => guard::Subject::Script(script),
            (Subject::Code { language, source }, _) => guard::Subject::Code { language, source },
            (
                Subject::Read { path },
                Operation::Download { .. } | Operation::Edit { .. } | Operation::List { .. },
            ) => guard::Subject::Read(path),
            (Subject::Read { path }, _) => guard::Subject::Show(path),
            // Whoever asks for a copy names the place that it is to take.
            (Subject::Write { path }, Operation::Upload { .. }) => guard::Subject::Write(path),
            (Subject::Write { path }, _) => guard::Subject::Replace(path),
        }
    }

    pub(super) fn judge(&mut self, facts: Option<&Facts>) -> Result<Judged> {
        let Self { engine, call, route, .. } = *self;
        let request = self.request();
        let start = route.start(&call.caller, facts)?;
        let recalled = engine.sessions.recall(&route.key).map(|(state, _)| state);
        let is_open = recalled.is_some();
        let mut state = recalled.or_else(|| self.first_state.clone()).unwrap_or_else(|| {
            let mut state = SessionState { cwd: start.cwd.clone(), ..SessionState::default() };
            // The daemon's own mask is the usual one, so most runs need nothing set.
            let has_host_paths = route.backend.description.has_host_paths();
            state.reset_prelude(call.caller.umask.filter(|mask| *mask != 0o022 && has_host_paths));
            state
        });
        if let Some(moved) =
            facts.filter(|_| route.plan.is_mirrored).and_then(|it| mirrored::moved(&state.cwd, &it.workdir))
        {
            engine.sessions.relocate(&route.key, &state.cwd, &moved);
            state.cwd = moved;
        }
        // The run's own variables hide the session's.
        request
            .iter()
            .flat_map(|request| request.env.keys())
            .for_each(|name| drop(state.variables.remove(name)));
        let cwd = request.and_then(|request| request.cwd.as_deref());
        let cwd = cwd.map(|cwd| absolute(cwd, &state.cwd, &start.home));
        let mut subject = Some(subject_of(self.operation)).filter(|_| !self.entry.run.plumbing);
        if let Some(Subject::Read { path } | Subject::Write { path }) = &mut subject
            && !matches!(self.operation, Operation::OnHost { .. })
        {
            *path = absolute(path, &state.cwd, &start.home);
            self.entry.run.command =
                subject.as_ref().map(|subject| label(subject, &self.mask)).unwrap_or_default();
        }
        let is_command = matches!(subject, Some(Subject::Script(_) | Subject::Code { .. }));
        if !is_command && is_open {
            state.reset_prelude(state.umask());
        }
        let policy = engine.policies.of(&self.catalog.config, &engine.places)?;
        let mut input = GuardInput::new(policy, route, facts, start, self.inherited.clone())?;
        let text = subject.as_ref().map_or("", |subject| self.for_guard(subject).text());
        input.enter(&state, text, cwd.as_deref(), request.map_or(&Env::new(), |request| &request.env));
        input.agents_rules = call.caller.hooked.iter().flat_map(|hooked| hooked.rules.clone()).collect();
        input.stdin_is_piped = request.is_some_and(|request| match request.streams {
            // What a person types into a terminal is their own doing.
            Streams::Terminal(_) => call.require_person().is_err(),
            _ => request.has_input,
        });
        self.entry.cwd = Some(input.place().cwd.into());
        let mut judged = Judged {
            state,
            cwd,
            subject,
            input,
            judgement: Judgement::default(),
            has_covers_from_record: false,
        };
        self.judge_again(&mut judged)?;
        self.skip_functions_of_files(&mut judged)?;
        Ok(judged)
    }

    pub(super) fn skip_functions_of_files(&self, judged: &mut Judged) -> Result<()> {
        // Once for functions that are too large, and once for those that evaluate text.
        for _ in 0..2 {
            let Judged { state, subject, input, judgement, .. } = &mut *judged;
            if subject
                .as_ref()
                .is_some_and(|it| input.skip_functions_of_files(state, self.for_guard(it).text(), judgement))
            {
                self.judge_again(judged)?;
            }
        }
        Ok(())
    }

    pub(super) fn judge_again(&self, judged: &mut Judged) -> Result<()> {
        if let Some(subject) = &judged.subject {
            judged.judgement = self.judgement_of(judged, subject)?;
        }
        Ok(())
    }

    pub(super) fn judgement_of(&self, judged: &Judged, subject: &Subject) -> Result<Judgement> {
        let grants =
            || self.engine.grants.in_force(&self.route.key, self.route.backend.description.abilities.project);
        judged.input.judge(self.for_guard(subject), grants)
    }

    /// A folder's copy is judged as a write to the path in it that the guard objects to most.
    pub(super) fn judge_gravest(&self, judged: &mut Judged, upload: &Upload) -> Result<()> {
        let mut gravest = None;
        for path in upload.written_paths() {
            judged.subject = Some(Subject::Write { path });
            self.judge_again(judged)?;
            if gravest.as_ref().is_none_or(|(verdict, _)| judged.judgement.verdict > *verdict) {
                gravest = Some((judged.judgement.verdict, judged.subject.take()));
            }
        }
        judged.subject = gravest.and_then(|(_, subject)| subject);
        self.judge_again(judged)
    }

    pub(super) fn refused_unasked(&self, judgement: &Judgement) -> Option<Outcome> {
        if judgement.verdict == Verdict::Block {
            return Some(permission::blocked(judgement));
        }
        if judgement.uses_sudo && self.engine.sessions.sudo_is_cut_off(&self.route.key) {
            let message =
                "Blocked: sudo has failed too often in this session. Close the session or wait 15 minutes.";
            let blocked = Outcome::new(Status::Blocked, Some(message.into()));
            return Some(Outcome { rules: vec!["sudo-attempts".into()], ..blocked });
        }
        let is_unanswerable = judgement.verdict == Verdict::Ask
            && !self.engine.approvals.can_be_answered(self.call)
            && self.call.agents_prompt().is_none();
        is_unanswerable.then(|| denied(judgement, Refusal::no_approver()))
    }

    /// Ours show more than an agent's, and can remember the answer.
    async fn has_better_prompt(&self) -> bool {
        self.engine.approvals.approvers() > 0
            || has_tmux_client(&self.call.env, self.route.key.project.as_deref()).await
    }

    /// The outcome, if the operation may not go ahead.
    pub(super) async fn seek_permission(
        &mut self,
        connection: &Connection,
        judged: &Judged,
    ) -> Result<Option<Outcome>> {
        let judgement = &judged.judgement;
        self.entry.grants = self.engine.grants.identify(&self.route.key, &judgement.granted)?;
        let refused = self.refused_unasked(judgement);
        let (None, Verdict::Ask, Some(subject)) =
            (&refused, judgement.verdict, judged.subject.as_ref().map(|subject| self.for_guard(subject)))
        else {
            return Ok(refused);
        };
        let place = judged.input.place();
        let hand_over = match self.call.agents_prompt() {
            Some(OwnPrompt::Answered(answered)) if *answered == fingerprint(subject, judged) => {
                (self.entry.rules, self.entry.approved) = (judgement.rules(), Some(IN_THE_AGENT.into()));
                return Ok(None);
            }
            Some(OwnPrompt::Offered) if !self.has_better_prompt().await => Some(fingerprint(subject, judged)),
            _ if self.is_rehearsal => return Ok(None),
            _ => None,
        };
        let preview = Box::pin(preview::of(judgement, place, self.files(connection)));
        let undo = Box::pin(self.undo_outlook(connection, judged)).await?;
        let request = ApprovalRequest {
            key: &self.route.key,
            subject,
            place,
            judgement,
            mask: &self.mask,
            preview,
            undo,
            hand_over,
        };
        let answer = self.engine.seek_approval(self.call, &self.catalog.config, request).await?;
        self.entry.rules = judgement.rules();
        self.entry.approved = answer.as_ref().ok().map(|reach| (*reach).into());
        Ok(answer.err().map(|refusal| denied(judgement, refusal)))
    }
}
