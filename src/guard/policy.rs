//! The built-in rules and the user's settings, combined into one verdict.
//!
//! In order: `approvals.deny` and the user's blocks always stand; isolation waives what it contains; other
//! blocks stand; and an ask is lifted by `off`, an allow rule, the allowlist or a grant.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::arguments::{Arguments, Grammar, Names};
use super::rules::{Reach, Rule, Rules};
use super::walk::{Harm, Walker};
use super::{Finding, Grant, Judgement, Place, Subject, Verdict, glob, grant, paths, value};

/// More findings than this help nobody to decide.
const MOST_FINDINGS: usize = 200;
const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

#[derive(Debug, Clone, Default)]
pub struct PolicySettings {
    /// `approvals.mode: off`: nothing asks, and blocks still hold.
    pub off: bool,
    /// `approvals.deny`
    pub deny: Vec<String>,
    /// `command_allowlist`
    pub allowlist: Vec<String>,
    /// `hermes_sandbox.rules`
    pub user_rules: Vec<UserRule>,
    /// Host folders that hold our own policy: the Hermes homes and our state.
    pub protected: Vec<PathBuf>,
}

/// One entry of `hermes_sandbox.rules`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserRule {
    pub name: Option<String>,
    pub verdict: Verdict,
    /// The program and its arguments, each a glob.
    pub command: String,
    pub reason: Option<String>,
    pub alternative: Option<String>,
}

#[derive(Debug)]
struct CompiledRule {
    rule: Rule,
    program: String,
    arguments: Vec<String>,
}

#[derive(Debug)]
pub struct Policy {
    pub(super) rules: &'static Rules,
    pub(super) protected: Vec<String>,
    off: bool,
    /// Each glob in lower case, with the rule that reports it.
    deny: Vec<(String, Rule)>,
    allowlist: Vec<String>,
    user_rules: Vec<CompiledRule>,
}

impl Policy {
    /// The error says which of the user's rules is wrong, and how.
    pub fn new(settings: PolicySettings) -> Result<Self, String> {
        let rules = Rules::built_in()?;
        let denial = |glob: &String| {
            let reason = format!("matches `{glob}` in approvals.deny");
            (
                glob.trim().to_lowercase(),
                Rule { name: "deny".into(), verdict: Verdict::Block, reason, ..Rule::default() },
            )
        };
        let compile = |(index, rule)| {
            CompiledRule::new(rule, rules).map_err(|problem| format!("rule {} {problem}", index + 1))
        };
        Ok(Self {
            rules,
            protected: settings
                .protected
                .iter()
                .map(|folder| paths::resolve("/", &folder.to_string_lossy()))
                .collect(),
            off: settings.off,
            deny: settings.deny.iter().filter(|glob| !glob.trim().is_empty()).map(denial).collect(),
            allowlist: settings.allowlist,
            user_rules: settings.user_rules.into_iter().enumerate().map(compile).collect::<Result<_, _>>()?,
        })
    }

    pub fn judge(&self, subject: Subject, place: &Place, grants: &[Grant]) -> Judgement {
        let Walker { mut harms, uses_sudo, lookups, .. } = Walker::walk(self, subject, place);
        let is_listed =
            !harms.is_empty() && matches!(subject, Subject::Script(text) if self.lists_command(text.trim()));
        let is_granted = !harms.is_empty() && grant::covers_command(grants, subject, place);
        let is_lifted = |harm: &Harm| {
            let is_allowed =
                harm.site.is_allowed || (is_listed && !harm.site.is_hidden) || self.lists_rule(harm);
            self.off
                || (!harm.rule.always_asks
                    && (is_allowed || is_granted || grants.iter().any(|grant| grant.covers(harm))))
        };
        let rests_on_paths = !is_all_disposable(place) && harms.iter().any(|harm| is_waived(harm, place));
        harms.retain(|harm| {
            !is_waived(harm, place) && (harm.rule.verdict == Verdict::Block || !is_lifted(harm))
        });
        harms.sort_by_key(|harm| (Reverse(harm.rule.verdict), harm.site.span.start));
        Judgement {
            verdict: harms.first().map_or(Verdict::Allow, |harm| harm.rule.verdict),
            findings: findings(&harms),
            uses_sudo,
            lookups: lookups.into_iter().filter(|_| rests_on_paths).collect(),
            grantable: grant::grantable(&harms, place),
        }
    }

    /// The entries of `approvals.deny` that match a whole text.
    pub(super) fn denials(&self, text: impl FnOnce() -> String) -> impl Iterator<Item = &Rule> {
        let text = if self.deny.is_empty() { String::new() } else { text().trim().to_lowercase() };
        self.deny.iter().filter(move |(pattern, _)| glob::matches(pattern, &text)).map(|(_, rule)| rule)
    }

    /// The user's own rules that match one call.
    pub(super) fn user_rules_for(&self, program: &str, arguments: &[String]) -> Vec<&Rule> {
        let own = self.user_rules.iter().filter(|rule| rule.fits(program, arguments)).map(|rule| &rule.rule);
        own.chain(self.denials(|| format!("{program} {}", arguments.join(" ")))).collect()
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

impl CompiledRule {
    fn new(rule: UserRule, rules: &Rules) -> Result<Self, String> {
        let UserRule { name, verdict, command, reason, alternative } = rule;
        let mut words = command.split_whitespace();
        let program = paths::file_name(words.next().ok_or("has an empty `command`")?).to_ascii_lowercase();
        let arguments: Vec<_> = words.map(str::to_owned).collect();
        if arguments.iter().any(|word| ["|", "&&", "||", ";", ">", ">>"].contains(&word.as_str())) {
            return Err(format!(
                "(`{command}`) must name one program: each command of a line is judged by itself"
            ));
        }
        let name = name.unwrap_or_else(|| format!("user:{command}"));
        if rules.all.iter().any(|built_in| built_in.name == name) {
            return Err(format!("is named `{name}`, as a built-in rule is: give it another name"));
        }
        let reason = reason.unwrap_or_else(|| format!("matches your rule `{command}`"));
        Ok(Self { rule: Rule { name, verdict, reason, alternative, ..Rule::default() }, program, arguments })
    }

    /// An allow rule is read strictly and the others generously, so that a doubt ends in a question.
    fn fits(&self, program: &str, given: &[String]) -> bool {
        if !glob::matches(&self.program, program) {
            return false;
        }
        let open_ended = self.arguments.strip_suffix(&["*".to_owned()]);
        let wanted = open_ended.unwrap_or(&self.arguments);
        if self.rule.verdict == Verdict::Allow {
            let is_named = |(pattern, word): (&String, &String)| {
                pattern == word
                    || (glob::matches(pattern, word) && value::is_known(word) && !word.contains(".."))
            };
            let has_room = given.len() == wanted.len()
                || (given.len() > wanted.len() && (open_ended.is_some() || wanted.is_empty()));
            return has_room && wanted.iter().zip(given).all(is_named);
        }
        let grammar = Grammar { takes_value: &|_| false, single_dash: false, most_operands: usize::MAX };
        let (wanted, given) = (Arguments::parse(wanted, grammar), Arguments::parse(given, grammar));
        let words = wanted
            .texts()
            .enumerate()
            .flat_map(|(index, word)| (index > 0).then_some("**").into_iter().chain([word]));
        given.starts_with(&Names(words.map(str::to_owned).collect())).is_some()
            && given.has_all_flags_of(&wanted)
    }
}

fn is_all_disposable(place: &Place) -> bool {
    !place.mounts.iter().any(|mount| mount.writable) && (!place.persistent || place.waive_persistent)
}

/// Isolation waives a harm that stays in the sandbox and touches only what is disposable.
fn is_waived(harm: &Harm, place: &Place) -> bool {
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
fn findings(harms: &[Harm]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    let mut places = HashMap::new();
    for Harm { rule, site, paths, deletes, reason, .. } in harms {
        let index = *places.entry((&rule.name, &site.span)).or_insert(findings.len());
        if index == findings.len() && index < MOST_FINDINGS {
            findings.push(Finding {
                rule: rule.name.clone(),
                reason: reason.as_ref().unwrap_or(&rule.reason).clone(),
                alternative: rule.alternative.clone(),
                span: site.span.clone(),
                verdict: rule.verdict,
                deletes: Vec::new(),
            });
        }
        if let Some(finding) = findings.get_mut(index).filter(|_| *deletes && !site.is_remote) {
            // Which of its files `find` picks is not known, so its whole folder is shown.
            let located = paths.iter().filter(|path| paths::is_located(path));
            finding.deletes.extend(
                located
                    .filter_map(|path| path.split([value::SOME_FILES, value::ALL_FILES]).next())
                    .map(|path| paths::resolve("/", path)),
            );
        }
    }
    for finding in &mut findings {
        let mut seen = std::collections::HashSet::new();
        finding.deletes.retain(|path| seen.insert(path.clone()));
    }
    findings
}
