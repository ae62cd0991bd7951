//! The runs under way on a mirror, and what each is to be told.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::changes::Summary;
use crate::changes::recorder::Guest;
use crate::changes::store::journal::{Author, Work};
use crate::helper::mirror::content::now;
use crate::ids::RunId;
use crate::state::locked;

/// What came of a run, or has since it was last asked.
#[derive(Default)]
pub struct Homecoming {
    /// Absent where the project is not recorded.
    pub summary: Option<Summary>,
    pub conflicts: Vec<String>,
    /// What it made that does not travel. A folder's path ends in a slash.
    pub left_behind: BTreeSet<String>,
    pub notices: Vec<String>,
}

pub struct Stay {
    pub guest: Guest,
    pub began: i64,
    pub is_recorded: bool,
    pub news: Homecoming,
}

#[derive(Clone, Default, derive_more::Deref)]
pub struct Guests(Arc<Mutex<Vec<Stay>>>);

/// A run's place among them. Dropping it ends it.
pub struct Ticket {
    guests: Guests,
    /// Absent for a step of another run.
    run: Option<RunId>,
    /// No other run or job was under way when it began.
    pub is_alone: bool,
}

impl Guests {
    /// `is_step`: an agent's own step, which is part of any run that the agent has under way.
    pub fn admit(&self, author: Author, is_step: bool, is_recorded: bool) -> Ticket {
        let mut stays = locked(self);
        let serves = |stay: &Stay| stay.guest.author.takes_in(&author);
        let run = (!is_step || !stays.iter().any(serves)).then(|| author.id.clone());
        let is_alone = stays.is_empty();
        let stay =
            || Stay { guest: Guest::new(author), began: now(), is_recorded, news: Homecoming::default() };
        stays.extend(run.is_some().then(stay));
        Ticket { guests: self.clone(), run, is_alone }
    }

    /// Gives news to the runs in the foreground, or else to the jobs. Returns whether there was one in the foreground.
    pub fn tell(&self, mut add: impl FnMut(&mut Homecoming)) -> bool {
        let mut stays = locked(self);
        let is_in_front = |stay: &Stay| stay.guest.author.work != Work::Job;
        let has_foreground = stays.iter().any(is_in_front);
        stays
            .iter_mut()
            .filter(|stay| is_in_front(stay) == has_foreground)
            .for_each(|stay| add(&mut stay.news));
        has_foreground
    }
}

impl Ticket {
    /// With `goes_on`, the run is a job from now on.
    pub fn take_news(&self, goes_on: bool) -> Homecoming {
        let mut stays = locked(&self.guests);
        let Some(stay) = stays.iter_mut().find(|stay| Some(&stay.guest.author.id) == self.run.as_ref())
        else {
            return Homecoming::default();
        };
        let summary = stay.is_recorded.then(|| stay.guest.summary.clone());
        let news = Homecoming { summary, ..std::mem::take(&mut stay.news) };
        if goes_on {
            stay.guest = Guest::new(Author { work: Work::Job, ..stay.guest.author.clone() });
        }
        news
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        locked(&self.guests).retain(|stay| Some(&stay.guest.author.id) != self.run.as_ref());
    }
}
