//! Threads that wait for the next request, as starting one would be a tenth of a small request's time.

use std::sync::{Arc, Mutex, mpsc};
use std::{io, thread};

use super::channel::locked;

const MOST_IDLE: usize = 2;

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Workers(Arc<Mutex<Vec<mpsc::Sender<Work>>>>);

impl Workers {
    pub fn run(&self, work: Work) -> io::Result<()> {
        if let Some(idle) = locked(&self.0).pop() {
            return idle.send(work).map_err(|_| io::ErrorKind::BrokenPipe.into());
        }
        let idle = self.0.clone();
        let wait_for_more = move || {
            let (sender, receiver) = mpsc::channel();
            Some(locked(&idle)).filter(|idle| idle.len() < MOST_IDLE)?.push(sender);
            receiver.recv().ok()
        };
        let all = std::iter::once(work).chain(std::iter::from_fn(wait_for_more));
        thread::Builder::new().spawn(|| all.for_each(|work| work())).map(drop)
    }
}
