//! What a command leaves running.

use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::mirroring::{Mirroring, following};
use super::networking::Networked;
use super::{Run, recording};
use crate::changes::Recording;
use crate::engine::execution::{Execution, Recipient};
use crate::engine::sandboxes::Lease;
use crate::engine::tap::Tap;
use crate::executor::{Ending, ExecFailure, Io, Job};
use crate::failure::{Failure, failure};
use crate::protocol::{Event, Outcome};

/// What goes on with a job.
pub struct Followed {
    pub recording: Option<Recording>,
    pub mirroring: Option<Mirroring>,
    pub networked: Option<Networked>,
}

impl Run<'_> {
    /// Keeps the output of what the command left running, for `jobs output` and for viewers.
    pub(super) fn follow_job(
        &self,
        left: Job,
        lease: &Lease,
        is_shown: bool,
        exit_code: i32,
        Followed { mut recording, mirroring, networked }: Followed,
    ) {
        let (engine, run, mask, began) =
            (self.engine.clone(), self.entry.run.clone(), self.mask.clone(), Instant::now());
        let job = engine.jobs.add(run.clone(), lease.id(), CancellationToken::new());
        let (has_ended, is_host) = (self.call.has_ended.clone(), self.route.backend.description.is_host());
        networked.iter().for_each(|networked| networked.visit.go_on_as(&job));
        let rest_if_idle = lease.idle_check();
        tokio::spawn(async move {
            // Viewers must hear of the run's end before they hear of the job's.
            has_ended.cancelled().await;
            let tap = is_shown.then(|| Tap::new(&engine.viewers, &run.run_id, &mask));
            let mut execution = Execution::new(Recipient::Job(&job), &job.stop, None, tap);
            let work = |io| Box::pin(async { left(io).await.map_err(ExecFailure::Sent) }) as _;
            let outcome = match following(mirroring.as_ref(), execution.drive(Io::default(), work))
                .await
                .map_err(Failure::from)
            {
                Ok(ending) => execution.outcome(&Ending { exit_code, ..ending }),
                Err(failure) => failure!("The job's output is no longer kept. {failure}").into(),
            };
            let (run_id, duration_ms) = (Some(run.run_id.clone()), began.elapsed().as_millis() as u64);
            let mut outcome = Outcome { run_id, duration_ms, ..outcome };
            if let Some(networked) = networked {
                networked.conclude(&mut outcome, false).await;
            }
            if let Some(mirroring) = mirroring {
                let unfetched = mirroring
                    .fetch(None)
                    .await
                    .err()
                    .map(|cause| format!("Its last changes are not home. {cause}"));
                let notices;
                (outcome, notices) = mirroring.conclude(outcome, false);
                notices
                    .into_iter()
                    .chain(unfetched)
                    .for_each(|text| job.push(format!("hermes-sandbox: {text}\n").as_bytes()));
            }
            let outcome = recording::finish(&mut recording, Ok(outcome), false, is_host)
                .await
                .unwrap_or_else(Outcome::from);
            job.end(outcome.clone());
            rest_if_idle();
            engine.viewers.publish(Event::RunEnded(run.run_id.clone(), Box::new(outcome)));
        });
    }
}
