//! Fans events out to viewers. Publishing never waits: a slow viewer loses its oldest output instead.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::Notify;

use super::locked;
use crate::protocol::Event;

/// Bytes of recent events that a new viewer is shown.
const HISTORY: usize = 256 << 10;
/// Bytes that one viewer may fall behind before it loses output.
const BACKLOG: usize = 2 << 20;
/// Events that one viewer may fall behind before it is cut off.
const MOST_EVENTS: usize = 20_000;

#[derive(Default)]
pub struct Viewers(Mutex<Audience>);

#[derive(Default)]
struct Audience {
    history: Events,
    viewers: Vec<Weak<Viewer>>,
}

pub struct Viewer {
    with_runs: bool,
    backlog: Mutex<Events>,
    arrived: Notify,
}

#[derive(Clone, Default)]
struct Events {
    events: VecDeque<Event>,
    bytes: usize,
}

impl Viewers {
    pub fn subscribe(&self, with_runs: bool, waiting: impl Iterator<Item = Event>) -> Arc<Viewer> {
        let mut audience = locked(&self.0);
        let mut backlog = if with_runs { audience.history.clone() } else { Events::default() };
        waiting.chain([Event::CaughtUp]).for_each(|event| backlog.push(event));
        let viewer = Arc::new(Viewer { with_runs, backlog: Mutex::new(backlog), arrived: Notify::new() });
        audience.viewers.push(Arc::downgrade(&viewer));
        viewer
    }

    pub fn publish(&self, event: Event) {
        let is_question = matches!(event, Event::Asking(_) | Event::Answered(_));
        let mut audience = locked(&self.0);
        audience.viewers.retain(|viewer| {
            let Some(viewer) = viewer.upgrade() else { return false };
            let mut backlog = locked(&viewer.backlog);
            if is_question || viewer.with_runs {
                backlog.push(event.clone());
                backlog.shed_output(BACKLOG);
                viewer.arrived.notify_one();
            }
            backlog.events.len() <= MOST_EVENTS
        });
        if matches!(
            event,
            Event::RunStarted(_) | Event::RunOutput { .. } | Event::RunEnded(..) | Event::Network(..)
        ) {
            let history = &mut audience.history;
            history.push(event);
            history.shed_output(HISTORY);
            while history.bytes > HISTORY {
                history.pop();
            }
        }
    }
}

impl Viewer {
    /// `None` once it has been cut off. Safe to cancel.
    pub async fn next(&self) -> Option<Event> {
        loop {
            {
                let mut backlog = locked(&self.backlog);
                if backlog.events.len() > MOST_EVENTS {
                    return None;
                }
                if let Some(event) = backlog.pop() {
                    return Some(event);
                }
            }
            self.arrived.notified().await;
        }
    }
}

impl Events {
    fn weight(event: &Event) -> usize {
        256 + match event {
            Event::RunOutput { text, .. } => text.len(),
            Event::RunStarted(run) => run.command.len(),
            _ => 0,
        }
    }

    fn push(&mut self, event: Event) {
        self.bytes += Self::weight(&event);
        self.events.push_back(event);
    }

    fn pop(&mut self) -> Option<Event> {
        self.events.pop_front().inspect(|event| self.bytes -= Self::weight(event))
    }

    /// Drops the oldest output that its run has newer output after, which then says how much is missing.
    fn shed_output(&mut self, limit: usize) {
        let mut index = 0;
        while self.bytes > limit && index < self.events.len() {
            if let Some(Event::RunOutput { run, text, skipped, .. }) = self.events.get(index) {
                let (dropped_from, dropped) = (run.clone(), skipped + text.len() as u64);
                let newer = self.events.range_mut(index + 1..).find_map(|event| match event {
                    Event::RunOutput { run, skipped, .. } if *run == dropped_from => Some(skipped),
                    _ => None,
                });
                if let Some(skipped) = newer {
                    *skipped += dropped;
                    self.bytes -= self.events.remove(index).as_ref().map_or(0, Self::weight);
                    continue;
                }
            }
            index += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::RunId;
    use crate::provider_api::Stream;

    #[test]
    fn a_viewer_that_never_reads_holds_a_bounded_buffer_and_is_told_what_it_missed() {
        let viewers = Viewers::default();
        let viewer = viewers.subscribe(true, std::iter::empty());
        let run = RunId::random();
        for _ in 0..100 {
            let text = "x".repeat(100_000);
            viewers.publish(Event::RunOutput { run: run.clone(), stream: Stream::Stdout, text, skipped: 0 });
        }
        let backlog = locked(&viewer.backlog);
        assert!(backlog.bytes <= BACKLOG);
        let accounted = backlog.events.iter().map(|event| match event {
            Event::RunOutput { text, skipped, .. } => text.len() as u64 + skipped,
            _ => 0,
        });
        assert_eq!(accounted.sum::<u64>(), 10_000_000);
    }
}
