//! Finds out what a verdict rests on besides the text: the files that it runs, where links lead, and what would be lost.

use super::{Judged, Run};
use crate::engine::copy::SandboxFiles;
use crate::engine::covers::{self, Covers};
use crate::engine::preview;
use crate::engine::sandboxes::Connection;
use crate::executor::Io;
use crate::failure::{Result, bail};
use crate::guard::{Cover, Judgement, Loss, RunContext, Verdict, has_wildcard};
use crate::helper::message::{Answer, FileRequest};
use crate::protocol::Operation;

/// With more paths than this to look up, nothing is waived.
const MOST_LOOKUPS: usize = 10_000;

async fn peek(files: SandboxFiles<'_>, paths: &[String]) -> Result<Vec<Option<String>>> {
    let answer = files.request(FileRequest::Peek(paths.into()), Io::default()).await?;
    Ok(if let Answer::Texts(texts) = answer { texts } else { Vec::new() })
}

/// The file of a loss that only the sandbox can look at.
fn far_file<'a>(loss: &'a Loss, place: &RunContext) -> Option<&'a String> {
    let (Loss::Files(path) | Loss::InTheWay(path)) = loss else { return None };
    (!has_wildcard(path) && preview::on_host(path, place).is_none()).then_some(path)
}

impl Run<'_> {
    /// Each file may name more. The guard bounds how many.
    pub(super) async fn read_files(&self, files: SandboxFiles<'_>, judged: &mut Judged) -> Result<()> {
        while !judged.judgement.wanted_files.is_empty() {
            let wanted = std::mem::take(&mut judged.judgement.wanted_files);
            let texts = peek(files, &wanted).await?;
            let has_any = texts.iter().any(Option::is_some);
            judged.input.show_files(wanted, texts);
            if has_any {
                self.judge_again(judged)?;
            }
        }
        Ok(())
    }

    pub(super) async fn look_at_folders(&self, files: SandboxFiles<'_>, judged: &mut Judged) -> Result<()> {
        let wanted = std::mem::take(&mut judged.judgement.wanted_folders);
        if wanted.is_empty() {
            return Ok(());
        }
        let found = files.stat(&wanted).await?.into_iter().zip(wanted);
        judged.input.sights.folders = found.filter(|it| it.0.is_folder()).map(|(_, path)| path).collect();
        self.judge_again(judged)
    }

    /// A yes covers the files as they were shown.
    pub(super) async fn require_same_files(
        &self,
        files: SandboxFiles<'_>,
        judged: &mut Judged,
    ) -> Result<()> {
        if !judged.judgement.rests_on_files() {
            return Ok(());
        }
        let shown = std::mem::take(&mut judged.input.sights.files);
        let paths = Vec::from_iter(shown.keys().cloned());
        let texts = peek(files, &paths).await?;
        judged.input.show_files(paths, texts);
        if judged.input.sights.files != shown {
            bail!("A file that it runs was changed during the wait, so nothing ran. Run it again.");
        }
        Ok(())
    }

    /// A path that looks disposable may lead, through a link, to one that is not.
    pub(super) async fn follow_links(&self, files: SandboxFiles<'_>, judged: &mut Judged) -> Result<()> {
        let lookups = std::mem::take(&mut judged.judgement.lookups);
        let answer = match lookups.len() {
            0 => return Ok(()),
            1..=MOST_LOOKUPS => files.request(FileRequest::Resolve(lookups.clone()), Io::default()).await?,
            _ => Answer::Nothing,
        };
        match answer {
            Answer::Paths(real) if real.len() == lookups.len() => {
                if lookups.iter().zip(&real).all(|(path, real)| real.iter().all(|real| real == path)) {
                    return Ok(());
                }
                judged.input.sights.real_paths = lookups.into_iter().zip(real).collect()
            }
            _ => judged.input.skip_container_guards = false,
        }
        self.judge_again(judged)
    }

    /// Whether a question stands whatever the sandbox could show.
    pub(super) async fn is_sure_to_ask(&self, judged: &mut Judged) -> Result<bool> {
        let place = judged.input.place();
        // An edit has yet to be judged as a read, which its refusal should name.
        let is_edit = matches!(self.operation, Operation::Edit { .. });
        let Judgement { coverable, wanted_folders, .. } = &judged.judgement;
        if !wanted_folders.is_empty()
            || coverable.iter().any(|loss| is_edit || far_file(loss, &place).is_some())
        {
            return Ok(false);
        }
        self.look_at_losses(None, judged).await?;
        Ok(judged.judgement.verdict == Verdict::Ask)
    }

    pub(super) async fn look_at_losses(
        &self,
        connection: Option<&Connection>,
        judged: &mut Judged,
    ) -> Result<()> {
        let (losses, place) = (&judged.judgement.coverable, judged.input.place());
        if losses.is_empty() || judged.judgement.verdict == Verdict::Block {
            return Ok(());
        }
        let project = self.recorded_project()?.ok();
        let (mut found, inquiries) =
            tokio::task::block_in_place(|| covers::on_host(losses, &place, project, &self.engine.footprints));
        let mut in_record = Covers::new();
        if let Some(project) = project.filter(|_| !inquiries.is_empty()) {
            // A recorder that fails covers nothing, and the question then says why.
            let asking = self.ask_recorder(project, |recorder| covers::in_record(recorder, inquiries));
            in_record = asking.await.unwrap_or_default();
        }
        let far = losses.iter().filter_map(|loss| Some((loss, far_file(loss, &place)?.clone())));
        let (far, paths): (Vec<_>, Vec<_>) = far.take(MOST_LOOKUPS).unzip();
        if let Some(files) = connection.map(|it| self.files(it)).filter(|_| !paths.is_empty()) {
            let entries = far.into_iter().zip(files.stat(&paths).await?);
            found.extend(
                entries
                    .filter(|it| covers::holds_nothing(&it.1))
                    .map(|(loss, _)| (loss.clone(), Cover::Absent)),
            );
        }
        judged.has_covers_from_record = !in_record.is_empty();
        found.append(&mut in_record);
        if let Some(connection) = connection.filter(|connection| connection.mirror.is_some()) {
            // The host cannot speak for what only the sandbox has.
            for loss in Vec::from_iter(found.keys().cloned()) {
                if !self.left_behind_at(connection, &covers::aimed_at(&loss, &place)).await?.is_empty() {
                    found.remove(&loss);
                }
            }
        }
        if std::mem::replace(&mut judged.input.sights.covers, found) != judged.input.sights.covers {
            self.judge_again(judged)?;
            // A function that cannot be followed may be all that is left.
            self.skip_functions_of_files(judged)?;
        }
        Ok(())
    }
}
