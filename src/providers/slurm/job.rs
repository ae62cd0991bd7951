//! A job as Slurm lists it, and its state in words.

use std::time::Duration;

use jiff::Timestamp;

use crate::provider_api::{ENDS_AT, Handle, LOCATION, SandboxState};
use crate::text::{span, visible};

/// The key of the job's id in a handle.
pub const JOB: &str = "job";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Job {
    pub id: String,
    state: String,
    /// Absent where there is no limit.
    pub ends_at: Option<Timestamp>,
    starts_at: Option<Timestamp>,
    /// Where its batch script runs.
    pub node: String,
    pub name: String,
    reason: String,
}

impl Job {
    /// A line of `assets/slurm-submit.sh`. One from the accounts has only the id and the state.
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.strip_prefix("job ")?.splitn(7, '|').map(|field| visible(field.trim()));
        let [id, state, left, start, node, name, reason] =
            [(); 7].map(|()| fields.next().unwrap_or_default().into_owned());
        id.parse::<u64>().ok()?;
        Some(Self {
            id,
            // The accounts say `CANCELLED by 1000`.
            state: state.split(' ').next().filter(|state| !state.is_empty())?.into(),
            ends_at: duration(&left).and_then(|left| Timestamp::now().checked_add(left).ok()),
            starts_at: start.parse().ok().and_then(|second| Timestamp::from_second(second).ok()),
            node,
            name,
            reason,
        })
    }

    pub fn state(&self) -> SandboxState {
        match self.state.as_str() {
            "RUNNING" | "SUSPENDED" | "STOPPED" | "RESIZING" | "SIGNALING" => SandboxState::Running,
            "PENDING" | "CONFIGURING" => SandboxState::Pending,
            _ => SandboxState::Stopped,
        }
    }

    /// Its processes are being ended, and Slurm does not say why yet.
    pub fn is_ending(&self) -> bool {
        self.state == "COMPLETING" && self.reason != "TimeLimit"
    }

    pub fn handle(&self) -> Handle {
        let mut handle = Handle::from([(JOB.into(), self.id.clone())]);
        if self.state() == SandboxState::Running {
            handle.insert(LOCATION.into(), format!("job {} on {}", self.id, self.node));
            handle.extend(self.ends_at.map(|end| (ENDS_AT.into(), end.to_string())));
        }
        handle
    }

    /// For a job that waits.
    pub fn progress(&self) -> String {
        let Self { id, reason, .. } = self;
        let meaning = match reason.as_str() {
            _ if self.state == "CONFIGURING" => return format!("Slurm job {id} waits for its node to start"),
            "None" | "" => return format!("Slurm job {id} is queued"),
            "Resources" => "no node has room",
            "Priority" => "other jobs come first",
            "Licenses" => "a licence is in use",
            "Dependency" => "it depends on another job",
            "BeginTime" => "its start time has not come",
            "JobHeldUser" | "JobHeldAdmin" => "it is held",
            // Slurm's first word both on a closed partition and on a request that it can never meet.
            "PartitionConfig" => "the partition does not take it now",
            "PartitionDown" | "PartitionInactive" => "the partition is closed",
            _ if reason.starts_with("ReqNodeNotAvail") => "its nodes are down or reserved",
            _ if reason.starts_with("QOS") || reason.starts_with("Assoc") => "your share is used up",
            _ => return format!("Slurm job {id} is queued: {reason}"),
        };
        let wait = self.starts_at.map(|start| start.duration_since(Timestamp::now()));
        let wait = wait.and_then(|wait| Duration::try_from(wait).ok()).filter(|wait| wait.as_secs() >= 120);
        let estimate = wait.map(|wait| format!(", and may start in {}", span(wait))).unwrap_or_default();
        format!("Slurm job {id} is queued, as {meaning} ({reason}){estimate}")
    }

    /// Why it would wait for ever, and what to do.
    pub fn dead_end(&self) -> Option<String> {
        let Self { id, reason, .. } = self;
        let advice = match reason.as_str() {
            _ if reason == "PartitionTimeLimit" || reason.contains("MaxWallDurationPerJob") => {
                "Lower slurm_time, or choose another slurm_partition"
            }
            "PartitionNodeLimit" | "BadConstraints" | "DependencyNeverSatisfied" => {
                "Check slurm_partition, slurm_gres and slurm_args"
            }
            _ if reason.contains("PerJob") => "Ask for less in slurm_gres or slurm_args",
            _ => return None,
        };
        Some(format!("Slurm job {id} can never start ({reason}), so it was cancelled. {advice}."))
    }

    /// A sentence or two, for a job that has ended.
    pub fn ending(&self) -> String {
        let cause = match self.state.as_str() {
            _ if self.state == "TIMEOUT" || self.reason == "TimeLimit" => {
                "reached its time limit, which slurm_time sets"
            }
            "CANCELLED" => "was cancelled",
            "COMPLETED" => "was released, as it was idle",
            "PREEMPTED" => "was preempted by another job",
            "OUT_OF_MEMORY" => "ran out of memory. Add a larger --mem to slurm_args",
            "NODE_FAIL" | "BOOT_FAIL" => "lost its node",
            "DEADLINE" => "missed its deadline",
            "COMPLETING" => "has ended",
            state => return format!("Slurm job {} has ended ({state}, {}).", self.id, self.reason),
        };
        format!("Slurm job {} {cause}.", self.id)
    }
}

/// `[[DAYS-]HOURS:]MINUTES:SECONDS`
fn duration(text: &str) -> Option<Duration> {
    let parts = text.rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    let seconds = parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit));
    seconds.sum::<Option<u64>>().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(state: &str, reason: &str) -> Job {
        Job::parse(&format!("job 7|{state}|UNLIMITED|N/A|n1|name|{reason}")).unwrap()
    }

    #[test]
    fn reads_times_and_passes_over_other_lines() {
        let seconds = |text| duration(text).map(|left| left.as_secs());
        assert_eq!(["0:05", "1:00:00", "2-00:00:01"].map(seconds), [5, 3600, 172_801].map(Some));
        assert_eq!(["UNLIMITED", "INVALID", ""].map(seconds), [None; 3]);
        assert_eq!(
            ["job", "job 7", "job 7_[1-3]|PENDING", "mark 7"].map(Job::parse),
            [None, None, None, None]
        );
        assert!(!job("RUNNING", "None").handle().contains_key(ENDS_AT));
    }

    #[test]
    fn says_why_a_job_waits_or_ended() {
        assert_eq!(
            job("PENDING", "Resources").progress(),
            "Slurm job 7 is queued, as no node has room (Resources)"
        );
        assert_eq!(job("PENDING", "New\x1b").progress(), r"Slurm job 7 is queued: New\u{1b}");
        assert!(job("PENDING", "QOSMaxWallDurationPerJobLimit").dead_end().unwrap().contains("slurm_time"));
        assert_eq!(job("PENDING", "QOSMaxJobsPerUserLimit").dead_end(), None);
        assert_eq!(Job::parse("job 7|CANCELLED by 1000").unwrap().ending(), "Slurm job 7 was cancelled.");
        assert!(job("COMPLETING", "TimeLimit").ending().contains("time limit"));
    }
}
