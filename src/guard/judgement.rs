//! The guard's answer, and the reasons for it.

use std::ops::Range;

use super::grant::{Grant, GrantOption, GrantScope};
use super::{Loss, RunContext, Subject, Verdict};

/// One rule's objection to one part of the text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub rule: String,
    pub reason: String,
    pub alternative: Option<String>,
    /// Bytes of the judged text, on character boundaries.
    pub span: Range<usize>,
    /// `Ask` or `Block`.
    pub verdict: Verdict,
    pub losses: Vec<Loss>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Judgement {
    pub verdict: Verdict,
    /// What stands after waivers and grants, most severe first. Empty when the verdict is `Allow`.
    pub findings: Vec<Finding>,
    /// True even when that use is allowed.
    pub uses_sudo: bool,
    /// Globs on which the verdict rests. One may lead through a link: resolve them in the sandbox, and judge again.
    pub lookups: Vec<String>,
    /// The grants that lifted an objection which nothing else would have.
    pub granted: Vec<Grant>,
    /// What [`Self::offers`] chooses from.
    pub(super) grantable: Vec<Grant>,
}

impl Judgement {
    /// The names of the rules that object, each once.
    pub fn rules(&self) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for finding in &self.findings {
            if !names.contains(&finding.rule) {
                names.push(finding.rule.clone());
            }
        }
        names
    }

    /// Narrowest first. Each would allow the whole of what was judged.
    pub fn offers(&self, subject: Subject, place: &RunContext) -> Vec<GrantOption> {
        let exact = (!self.grantable.is_empty()).then(|| Grant::for_command(subject, place));
        let offer = |scope| {
            let grants: Vec<_> =
                exact.iter().chain(&self.grantable).filter(|grant| grant.scope() == scope).cloned().collect();
            let saves = grants.iter().map(Grant::describe).collect::<Vec<_>>().join("; and ");
            (!grants.is_empty()).then_some(GrantOption { scope, saves, grants })
        };
        [GrantScope::Command, GrantScope::Paths, GrantScope::Program, GrantScope::Rule]
            .into_iter()
            .filter_map(offer)
            .collect()
    }
}
