//! Keeps a copy of a project in a sandbox that cannot share its folder. docs/mirror.md has the rules, and
//! `helper/mirror/` the sandbox's side and the protocol.

mod arrival;
mod guests;
mod holds;
mod link;
mod notices;
mod original;
mod patterns;
mod taking;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio::task::block_in_place;

use self::guests::Guests;
pub use self::guests::{Homecoming, Ticket};
pub use self::holds::Holds;
use self::link::Turn;
pub use self::link::{FETCHING, Link, SENDING};
pub use self::notices::named;
pub use self::original::GitFacts;
use self::original::Original;
pub use self::taking::Keeper;
use self::taking::{Taken, Taking};
use super::Author;
use crate::failure::{Result, failed_to};
use crate::helper::message::MirrorCheck;
use crate::helper::mirror::wire::{Heading, MOST_INLINE, read_message};
use crate::state::locked;

/// A file that keeps changing on both sides could need exchanges without end. The last of these sends no edits.
const MOST_ROUNDS: usize = 8;

pub struct Mirror {
    project: PathBuf,
    /// As the sandbox spells it.
    pub root: String,
    original: Arc<tokio::sync::Mutex<Original>>,
    guests: Guests,
    /// What the sandbox is known to have that does not travel.
    stayed: Mutex<BTreeSet<String>>,
}

/// How far to go.
#[derive(Clone, Copy, PartialEq)]
enum Aim {
    /// The sandbox has the host's edits, and the host has the sandbox's.
    Both,
    Home,
}

impl Mirror {
    pub fn new(project: &Path, root: String, git: GitFacts, holds: &Holds) -> Self {
        let original = Original::new(project, root.clone(), git, holds.of(project));
        let (guests, stayed) = Default::default();
        Self { project: project.into(), root, original: Arc::new(original.into()), guests, stayed }
    }

    /// From now on, changes that come home are this run's.
    pub fn admit(&self, author: Author, is_step: bool, is_recorded: bool) -> Ticket {
        self.guests.admit(author, is_step, is_recorded)
    }

    /// Relative to the project. A folder's ends in a slash.
    pub fn stayed(&self) -> Vec<String> {
        locked(&self.stayed).iter().cloned().collect()
    }

    /// Sends the host's edits. With `may_post`, a few are sent without a wait, and the next run must pass its
    /// [`Self::check`]. `included` is the text of a `.gitignore`.
    pub async fn send_edits(
        &self,
        link: Link<'_>,
        keeper: &Keeper,
        included: String,
        may_post: bool,
    ) -> Result<()> {
        let mut original = self.original.clone().lock_owned().await;
        original.included = included;
        if original.is_idle() {
            return Ok(());
        }
        let edits = block_in_place(|| original.edits()).map_err(failed_to("mirror", &self.project))?;
        let has_nothing = edits.is_empty() && original.taken.is_empty();
        if original.is_in_step && (has_nothing || (may_post && self.post(link, &mut original, &edits)?)) {
            return Ok(());
        }
        self.exchange(link, keeper, original, Aim::Both).await
    }

    /// Makes the two sides the same, and waits until they are.
    pub async fn settle(&self, link: Link<'_>, keeper: &Keeper) -> Result<()> {
        self.exchange(link, keeper, self.original.clone().lock_owned().await, Aim::Both).await
    }

    /// What lets a run start only on a copy that is in order, and end with a report.
    pub async fn check(&self, ticket: &Ticket, is_required: bool) -> MirrorCheck {
        let opening = self.original.lock().await.opening.clone();
        MirrorCheck { opening, is_required, is_alone: ticket.is_alone }
    }

    /// Brings the sandbox's changes home. `report` is one that came with a run's end.
    pub async fn fetch(&self, link: Link<'_>, keeper: &Keeper, report: Option<Vec<u8>>) -> Result<()> {
        let mut original = self.original.clone().lock_owned().await;
        let mut rest = report.as_deref().unwrap_or_default();
        let heading =
            read_message::<Heading>(&mut rest).ok().filter(|it| it.is_in_step && original.is_in_step);
        // Another exchange may have overtaken it.
        let is_current =
            |it: &Heading| rest.is_empty() || (it.batches == original.batches && original.taken.is_empty());
        if let Some(heading) = heading.filter(is_current) {
            let taken = self.taking(link, keeper, Aim::Home).take(&mut original, heading, rest, false)?;
            if !taken.is_incomplete && (original.taken.is_empty() || self.post(link, &mut original, &[])?) {
                return Ok(());
            }
        }
        self.exchange(link, keeper, original, Aim::Home).await
    }

    fn taking<'a>(&'a self, link: Link<'a>, keeper: &'a Keeper, aim: Aim) -> Taking<'a> {
        Taking {
            guests: &self.guests,
            stayed: &self.stayed,
            keeper,
            context: link.context,
            may_wait: aim == Aim::Both,
        }
    }

    /// Sends a batch that needs no answer, as all later requests queue behind it. False if that cannot be done.
    fn post(&self, link: Link<'_>, original: &mut Original, edits: &[Box<str>]) -> Result<bool> {
        let weight =
            original.side.weight(edits) + original.taken.iter().map(|it| it.0.len() as u64).sum::<u64>();
        if !original.is_in_step || !link.executor.keeps_order() || weight > MOST_INLINE {
            return Ok(false);
        }
        let (mut batch, opening) = (Vec::new(), original.opening.clone());
        original.is_in_step = false;
        block_in_place(|| original.write_batch(&opening, edits, &mut batch, |_| {}))
            .map_err(failed_to("mirror", &self.project))?;
        link.executor.post_batch(batch)?;
        (original.is_in_step, original.taken) = (true, Vec::new());
        Ok(true)
    }

    async fn exchange(&self, link: Link<'_>, keeper: &Keeper, mut original: Turn, aim: Aim) -> Result<()> {
        let mut wants_whole_files = false;
        for round in 1..=MOST_ROUNDS {
            let edits = match aim == Aim::Both && round < MOST_ROUNDS {
                true => block_in_place(|| original.edits()).map_err(failed_to("mirror", &self.project))?,
                false => Vec::new(),
            };
            let is_first = !original.is_in_step;
            let mut opening = if is_first { original.start_epoch() } else { original.opening.clone() };
            opening.wants_whole_files = wants_whole_files;
            original.is_in_step = false;
            let mut report;
            (original, report) = link.exchange(original, opening, edits).await?;
            original.taken.clear();
            let heading: Heading = read_message(&mut report).map_err(failed_to("mirror", &self.project))?;
            if !heading.is_in_step {
                wants_whole_files = round > 2;
                continue;
            }
            let Taken { is_incomplete, is_overruled } = self.taking(link, keeper, aim).take(
                &mut original,
                heading,
                std::io::BufReader::new(report),
                is_first,
            )?;
            wants_whole_files |= is_incomplete;
            let has_more =
                is_incomplete || !original.is_in_step || (aim == Aim::Both && (is_first || is_overruled));
            if !has_more && (original.taken.is_empty() || self.post(link, &mut original, &[])?) {
                return Ok(());
            }
        }
        link.context
            .person
            .notice("Some files kept changing while they were mirrored, and may be out of date.".into());
        Ok(())
    }
}
