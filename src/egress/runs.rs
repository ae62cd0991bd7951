//! The runs that are in a sandbox, one of which stands behind each connection and each server.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use super::requester::Requester;
use crate::state::locked;

#[derive(Clone)]
pub struct Run {
    pub requester: Arc<dyn Requester>,
    /// Its connections that are not decided yet.
    pub undecided: TaskTracker,
}

#[derive(Default)]
pub struct Runs {
    /// Oldest first.
    all: Mutex<Vec<Run>>,
    pub has_grown: Notify,
}

impl Runs {
    pub fn add(&self, requester: Arc<dyn Requester>) -> Run {
        let run = Run { requester, undecided: TaskTracker::new() };
        locked(&self.all).push(run.clone());
        self.has_grown.notify_one();
        run
    }

    pub fn remove(&self, run: &Run) {
        locked(&self.all).retain(|other| !Arc::ptr_eq(&other.requester, &run.requester));
    }

    pub fn all(&self) -> Vec<Run> {
        locked(&self.all).clone()
    }

    pub fn count(&self) -> usize {
        locked(&self.all).len()
    }

    pub fn named(&self, id: Option<&str>) -> Option<Run> {
        locked(&self.all).iter().find(|run| Some(&**run.requester.run()) == id).cloned()
    }

    /// The run that this id names, or else the newest.
    pub fn likeliest(&self, id: Option<&str>) -> Option<Run> {
        self.named(id).or_else(|| locked(&self.all).last().cloned())
    }
}
