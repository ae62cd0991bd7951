//! Combines what the walk found with the user's settings, isolation and grants into one verdict.
//!
//! In order: `approvals.deny` and the user's blocks always stand; isolation waives what it contains; other
//! blocks stand; and an ask is lifted by `off`, an allow rule, the allowlist or a grant.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::rules::Reach;
use super::walk::{Harm, Walker};
use super::{
    Finding, Grant, Judgement, Loss, Policy, RunContext, Search, Subject, Verdict, glob, grant, paths, value,
};

/// More findings than this help nobody to decide.
const MOST_FINDINGS: usize = 200;
const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

impl Policy {
    pub fn judge(&self, subject: Subject, place: &RunContext, grants: &[Grant]) -> Judgement {
        let Walker { mut harms, uses_sudo, lookups, moves_files, searches, .. } =
            Walker::walk(self, subject, place);
        let is_listed =
            !harms.is_empty() && matches!(subject, Subject::Script(text) if self.lists_command(text.trim()));
        let exact = if harms.is_empty() { None } else { grant::of_command(grants, subject, place) };
        let mut granted: Vec<&Grant> = Vec::new();
        let mut is_lifted = |harm: &Harm| {
            if self.off || harm.rule.always_asks {
                return self.off;
            }
            if harm.site.is_allowed || (is_listed && !harm.site.is_hidden) || self.lists_rule(harm) {
                return true;
            }
            let grant = exact.or_else(|| grants.iter().find(|grant| grant.covers(harm)));
            granted.extend(grant.filter(|grant| !granted.iter().any(|known| std::ptr::eq(*known, *grant))));
            grant.is_some()
        };
        let rests_on_paths = !is_all_disposable(place) && harms.iter().any(|harm| is_waived(harm, place));
        harms.retain(|harm| {
            !is_waived(harm, place) && (harm.rule.verdict == Verdict::Block || !is_lifted(harm))
        });
        harms.sort_by_key(|harm| (Reverse(harm.rule.verdict), harm.site.span.start));
        // A link may also lead out of a grant's paths, or to what a preview must show.
        let needs_links = rests_on_paths
            || (moves_files && !place.mounts.is_empty())
            || harms.iter().any(|harm| harm.deletes)
            || granted.iter().any(|grant| matches!(grant, Grant::Paths { .. } | Grant::Program { .. }));
        let mut lookups: Vec<_> = lookups.into_iter().filter(|_| needs_links).collect();
        if !lookups.is_empty() && !place.skip_container_guards && place.cwd.starts_with('/') {
            lookups.push(place.cwd.into());
        }
        let mut findings = findings(&harms, &searches);
        if let Some(finding) = findings.iter_mut().find(|finding| moves_files && !finding.losses.is_empty()) {
            finding.losses.push(Loss::Moved);
        }
        Judgement {
            verdict: harms.first().map_or(Verdict::Allow, |harm| harm.rule.verdict),
            findings,
            uses_sudo,
            granted: granted.into_iter().cloned().collect(),
            lookups,
            grantable: grant::grantable(&harms, place),
        }
    }

    fn lists_command(&self, text: &str) -> bool {
        let is_one_command = !text.contains(['\n', '|', '`', ';', '&', '<', '>']) && !text.contains("$(");
        self.allowlist
            .iter()
            .any(|entry| entry.trim() == text || (is_one_command && glob::matches(entry.trim(), text)))
    }

    fn lists_rule(&self, harm: &Harm) -> bool {
        let launched = format!("{} {}", harm.site.launcher, harm.site.program);
        let is_covered = |program: &str| glob::matches(program, &harm.site.program) || program == launched;
        self.allowlist.iter().any(|entry| {
            *entry == harm.rule.name
                || harm.rule.stored.get(entry).is_some_and(|programs| programs.split('|').any(is_covered))
        })
    }
}

fn is_all_disposable(place: &RunContext) -> bool {
    !place.mounts.iter().any(|mount| mount.writable) && (!place.persistent || place.waive_persistent)
}

/// Isolation waives a harm that stays in the sandbox and touches only what is disposable.
fn is_waived(harm: &Harm, place: &RunContext) -> bool {
    if harm.rule.reach == Reach::Outside
        || harm.site.is_remote
        || place.on_host
        || !place.skip_container_guards
    {
        return false;
    }
    let writable = place.mounts.iter().filter(|mount| mount.writable);
    if is_all_disposable(place) {
        return true;
    }
    let is_disposable = |path: &String| {
        let is_temporary = TEMPORARY_FOLDERS.iter().any(|folder| paths::below(folder, path).is_some());
        let reaches_host = writable.clone().any(|mount| paths::can_reach(path, &mount.inside, true));
        paths::is_located(path) && !reaches_host && (is_temporary || place.waive_persistent)
    };
    !harm.is_doubtful && !harm.paths.is_empty() && harm.paths.iter().all(is_disposable)
}

/// One finding for each rule and span.
fn findings(harms: &[Harm], searches: &[(String, Search)]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    let (mut places, mut seen) = (HashMap::new(), HashSet::new());
    for Harm { rule, site, paths, deletes, cwd, reason, .. } in harms {
        let index = *places.entry((&rule.name, &site.span)).or_insert(findings.len().min(MOST_FINDINGS));
        if index == findings.len() && index < MOST_FINDINGS {
            findings.push(Finding {
                rule: rule.name.clone(),
                reason: reason.as_ref().unwrap_or(&rule.reason).clone(),
                alternative: rule.alternative.clone(),
                span: site.span.clone(),
                verdict: rule.verdict,
                losses: Vec::new(),
            });
        }
        // What lies past the last finding is lost all the same.
        let Some(finding) = findings.get_mut(index.min(MOST_FINDINGS - 1)).filter(|_| !site.is_remote) else {
            continue;
        };
        let deleted = paths.iter().filter(|path| *deletes && seen.insert(*path));
        finding.losses.extend(deleted.map(|path| loss_of(path, searches)));
        if let Some(discard) =
            site.discard.as_deref().filter(|_| rule.name == "git-destructive" || site.program == "git rm")
        {
            let is_placed = paths::is_located(cwd) && value::is_known(cwd);
            finding.losses.push(if is_placed {
                Loss::Git(cwd.clone(), discard.clone())
            } else {
                Loss::Unlocated
            });
        }
    }
    findings
}

fn loss_of(path: &str, searches: &[(String, Search)]) -> Loss {
    let search = searches.iter().find(|(found, _)| found == path);
    match (search, path.split_once([value::SOME_FILES, value::ALL_FILES])) {
        _ if !paths::is_located(path) => Loss::Unlocated,
        (Some((_, search)), _) => Loss::Found(search.clone()),
        (_, Some((folder, _))) => Loss::Within(paths::resolve("/", folder)),
        _ => Loss::Tree(path.into()),
    }
}
