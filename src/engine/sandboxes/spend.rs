//! Estimated spend: running time at the planned rate, by local day, and the daily budget.

use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Sandboxes;
use super::record::Record;
use crate::engine::locked;
use crate::failure::{Result, bail};
use crate::ids::SandboxId;
use crate::provider_api::{Context, SandboxConfig, SandboxState};

const DAYS_KEPT: usize = 400;
const WARNING_SHARE: f64 = 0.8;
/// A billed sandbox's record is brought up to date this often while we keep it.
pub const BILLING_PERIOD: SignedDuration = SignedDuration::from_mins(5);
/// A longer gap means that we were not there, and that the vendor's expiry stopped it.
const LONGEST_GAP: SignedDuration = SignedDuration::from_mins(30);

/// US dollars, by day and sandbox.
#[derive(Default, Serialize, Deserialize)]
pub struct Ledger(BTreeMap<Date, BTreeMap<SandboxId, f64>>);

impl Ledger {
    pub fn add(&mut self, sandbox: &SandboxId, charges: &[(Date, f64)]) {
        for (day, dollars) in charges {
            *self.0.entry(*day).or_default().entry(sandbox.clone()).or_default() += dollars;
        }
        while self.0.len() > DAYS_KEPT {
            self.0.pop_first();
        }
    }
}

impl Record {
    /// What it has cost since the ledger was last told.
    pub fn unbilled(&self, now: Timestamp) -> Vec<(Date, f64)> {
        match self.spec.plan.cost_per_hour.filter(|_| self.state == SandboxState::Running) {
            Some(rate) if rate > 0.0 => charges(self.billed_until, now, rate, &TimeZone::system()),
            _ => Vec::new(),
        }
    }
}

fn charges(from: Timestamp, until: Timestamp, rate: f64, zone: &TimeZone) -> Vec<(Date, f64)> {
    let until = until.min(from.checked_add(LONGEST_GAP).unwrap_or(from)).max(from);
    let end = until.to_zoned_datetime(zone.clone());
    let midnight = end.start_of_day().map_or(from, |start| start.timestamp()).max(from);
    let cost = |from: Timestamp, until: Timestamp| until.duration_since(from).as_secs_f64() / 3600.0 * rate;
    let days = [
        (from.to_zoned_datetime(zone.clone()).date(), cost(from, midnight)),
        (end.date(), cost(midnight, until)),
    ];
    days.into_iter().filter(|(_, dollars)| *dollars > 0.0).collect()
}

impl Sandboxes {
    /// Of one sandbox or of all, on one day or on all.
    pub(super) fn spend(&self, sandbox: Option<&SandboxId>, day: Option<Date>) -> f64 {
        let mut all = Vec::new();
        for record in self.existing().iter().map(|slot| slot.record()) {
            let unbilled = record.unbilled(Timestamp::now());
            all.extend(unbilled.into_iter().map(|(day, dollars)| (day, record.spec.id.clone(), dollars)));
        }
        for (day, sandboxes) in &locked(&self.ledger).0 {
            all.extend(sandboxes.iter().map(|(id, dollars)| (*day, id.clone(), *dollars)));
        }
        all.retain(|(on, id, _)| {
            day.is_none_or(|day| day == *on) && sandbox.is_none_or(|sandbox| sandbox == id)
        });
        all.iter().fold(0.0, |sum, (_, _, dollars)| sum + dollars)
    }

    pub fn spend_today(&self) -> f64 {
        self.spend(None, Some(today()))
    }

    /// Warns near the daily budget, and past it refuses to start a billed sandbox.
    pub(super) fn check_budget(&self, context: &Context, plan: &SandboxConfig) -> Result<()> {
        if plan.cost_per_hour.is_none_or(|rate| rate <= 0.0) {
            return Ok(());
        }
        let Some(budget) = context.settings.config().number("hermes_sandbox.daily_budget")? else {
            return Ok(());
        };
        let spent = self.spend_today();
        let standing = format!("An estimated ${spent:.2} of today's ${budget:.2} budget is spent");
        if spent >= budget {
            bail!(
                Quota,
                "{standing}, so no billed sandbox is started. Raise hermes_sandbox.daily_budget to go on."
            );
        }
        if spent >= budget * WARNING_SHARE {
            context.person.notice(format!("{standing} (hermes_sandbox.daily_budget)."));
        }
        Ok(())
    }
}

pub fn today() -> Date {
    Timestamp::now().to_zoned_datetime(TimeZone::system()).date()
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    fn charged(from: &str, until: &str) -> Vec<(Date, f64)> {
        charges(from.parse().unwrap(), until.parse().unwrap(), 8.0, &TimeZone::UTC)
    }

    #[test]
    fn time_is_split_at_midnight() {
        let days = charged("2026-03-01T23:45:00Z", "2026-03-02T00:07:30Z");
        assert_eq!(days, [(date(2026, 3, 1), 2.0), (date(2026, 3, 2), 1.0)]);
    }

    #[test]
    fn a_long_absence_or_a_clock_set_back_is_not_billed() {
        assert_eq!(charged("2026-03-01T10:00:00Z", "2026-03-09T00:00:00Z"), [(date(2026, 3, 1), 4.0)]);
        assert_eq!(charged("2026-03-01T10:00:00Z", "2026-03-01T09:00:00Z"), []);
    }
}
