//! Latency, measured from the runs that people make anyway.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::locked;
use crate::state::{StateDirs, Store};

const FORMAT_VERSION: u32 = 1;
const RECENT_RUNS: usize = 32;
/// A longer run says more about its command than about its backend.
const LONGEST_TELLING_RUN: Duration = Duration::from_millis(950);

pub struct Latencies {
    store: Store<BTreeMap<String, Measured>>,
    by_backend: Mutex<BTreeMap<String, Measured>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    recent_runs_ms: Vec<f64>,
    pub cold_start_ms: Option<f64>,
}

impl Measured {
    /// The quickest recent run: the one that is nearest to pure overhead.
    pub fn warm_ms(&self) -> Option<f64> {
        self.recent_runs_ms.iter().copied().reduce(f64::min)
    }
}

impl Latencies {
    pub fn load(places: &StateDirs) -> Self {
        let store = Store::new(places.host.join("latency.json"), FORMAT_VERSION);
        Self { by_backend: Mutex::new(store.read().unwrap_or_default()), store }
    }

    pub fn of(&self, backend: &str) -> Measured {
        locked(&self.by_backend).get(backend).cloned().unwrap_or_default()
    }

    pub fn note_run(&self, backend: &str, took: Duration) {
        if took <= LONGEST_TELLING_RUN {
            let mut by_backend = locked(&self.by_backend);
            let recent = &mut by_backend.entry(backend.into()).or_default().recent_runs_ms;
            recent.push(milliseconds(took));
            recent.drain(..recent.len().saturating_sub(RECENT_RUNS));
        }
    }

    pub fn note_cold_start(&self, backend: &str, took: Duration) {
        locked(&self.by_backend).entry(backend.into()).or_default().cold_start_ms = Some(milliseconds(took));
    }

    /// Figures that cannot be saved are simply measured again.
    pub fn save(&self) {
        let measured = locked(&self.by_backend).clone();
        if self.store.read().is_ok_and(|saved| saved != measured) {
            let _ = self.store.update(|saved| *saved = measured);
        }
    }
}

fn milliseconds(duration: Duration) -> f64 {
    (duration.as_secs_f64() * 10_000.0).round() / 10.0
}
