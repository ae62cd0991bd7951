//! The guard's data: `assets/rules.yaml` and `assets/programs.yaml`, read once per process.
//! The comments at the top of those files explain each field.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use serde::Deserialize;

use super::arguments::{Arguments, Names};
use super::language::{Effect, Language};
use super::paths::Patterns;
use super::sql::Dialect;

/// In order of severity.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[default]
    Allow,
    Ask,
    Block,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    pub verdict: Verdict,
    pub reach: Reach,
    pub reason: String,
    pub alternative: Option<String>,
    pub always_asks: bool,
    pub host_only: bool,
    pub stored: BTreeMap<String, String>,
    pub commands: Vec<Matcher>,
    pub reads: Patterns,
    pub uploads: Patterns,
    pub writes: Patterns,
    pub changes: Patterns,
    pub wipes: Names,
    pub except: Patterns,
    pub variables: Names,
    #[allow(dead_code, reason = "the examples are for readers and tests")]
    pub examples: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    Sandbox,
    #[default]
    Outside,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Matcher {
    pub run: Names,
    pub words: Names,
    pub flags: Names,
    pub and: Names,
    pub unless: Names,
}

impl Matcher {
    pub fn fits(&self, arguments: &Arguments) -> bool {
        arguments.starts_with(&self.words).is_some()
            && [&self.flags, &self.and]
                .iter()
                .all(|flags| flags.is_empty() || arguments.may_have(flags.iter()))
            && !arguments.has(self.unless.iter())
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Program {
    run: Names,
    pub values: Names,
    pub texts: Names,
    pub outputs: Names,
    pub uploads: Names,
    pub single_dash: bool,
    pub operands: Operands,
    pub text_first: Option<Names>,
    pub in_place: Names,
    pub recursive: Names,
    pub harmless: Names,
    pub role: Role,
    pub dialect: Dialect,
}

/// What a program does to the files that its operands name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operands {
    #[default]
    Read,
    Named,
    Written,
    Touched,
    Deleted,
    DeletedTrees,
    Copied,
    Moved,
    Linked,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Plain,
    Shell,
    Network,
    Database,
    Formatter,
    Filter,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wrapper {
    run: Names,
    pub words: Names,
    pub values: Names,
    pub switches: Names,
    pub skip: usize,
    pub dashes: bool,
    pub script: Names,
    pub program: Names,
    pub chdir: Names,
    pub shares: Names,
    pub unless: Names,
    pub form: Form,
    pub login: bool,
    pub remote: bool,
}

/// What a wrapper does with the words that are left after its own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    #[default]
    Argv,
    Joined,
    Nothing,
    /// Only its shares are special: its arguments are then judged as any program's.
    Tool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interpreter {
    run: Names,
    pub language: Language,
    pub code: Names,
    #[serde(default)]
    pub values: Names,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Programs {
    pub other: Program,
    programs: Vec<Program>,
    wrappers: Vec<Wrapper>,
    interpreters: Vec<Interpreter>,
    calls: HashMap<Effect, Names>,
    pub setup_printers: Vec<Matcher>,
    pub command_variables: Names,
    pub git_command_keys: Names,
}

/// Everything that the data says about one program.
#[derive(Debug, Default)]
pub struct Known {
    pub program: Option<&'static Program>,
    pub interpreter: Option<&'static Interpreter>,
    pub wrappers: Vec<&'static Wrapper>,
    pub matchers: Vec<(&'static Rule, &'static Matcher)>,
}

#[derive(Debug)]
pub struct Rules {
    pub all: &'static [Rule],
    pub data: &'static Programs,
    pub calls: HashMap<&'static str, Effect>,
    by_program: HashMap<&'static str, Known>,
    unreadable: &'static Rule,
}

impl Rules {
    pub fn built_in() -> Result<&'static Self, String> {
        static RULES: LazyLock<Result<Rules, String>> = LazyLock::new(Rules::load);
        RULES.as_ref().map_err(|problem| format!("the built-in rules are broken: {problem}"))
    }

    fn load() -> Result<Self, String> {
        let all: Vec<Rule> = serde_yaml::from_str(include_str!("../../assets/rules.yaml"))
            .map_err(|error| error.to_string())?;
        let data = serde_yaml::from_str(include_str!("../../assets/programs.yaml"))
            .map_err(|error| error.to_string())?;
        let (all, data): (&'static [Rule], &'static Programs) = (all.leak(), Box::leak(Box::new(data)));

        let mut by_program: HashMap<_, Known> = HashMap::with_capacity(800);
        let mut note = |names: &'static Names, add: &dyn Fn(&mut Known)| {
            names.iter().for_each(|name| add(by_program.entry(name).or_default()));
        };
        for program in &data.programs {
            note(&program.run, &|known| known.program = Some(program));
        }
        for interpreter in &data.interpreters {
            note(&interpreter.run, &|known| known.interpreter = Some(interpreter));
        }
        for wrapper in &data.wrappers {
            note(&wrapper.run, &|known| known.wrappers.push(wrapper));
        }
        for rule in all {
            for matcher in &rule.commands {
                note(&matcher.run, &|known| known.matchers.push((rule, matcher)));
            }
        }
        let calls =
            data.calls.iter().flat_map(|(effect, names)| names.iter().map(|name| (name, *effect))).collect();
        let unreadable =
            all.iter().find(|rule| rule.name == "unreadable").ok_or("no rule is named unreadable")?;
        Ok(Self { all, data, calls, by_program, unreadable })
    }

    /// A name that the file lacks fails closed.
    pub fn named(&self, name: &str) -> &'static Rule {
        self.all.iter().find(|rule| rule.name == name).unwrap_or(self.unreadable)
    }

    /// Also knows `python3.12` as `python`, `mkfs.ext4` as `mkfs`, Homebrew's `gsed` as `sed`, and
    /// npm's `rimraf@5` as `rimraf`.
    pub fn program(&self, name: &str) -> Option<&Known> {
        let find = |name: &str| self.by_program.get(name);
        let unversioned = || find(name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.'));
        let is_coreutil =
            |rest: &&str| ["rm", "cp", "mv", "ln", "sed", "chmod", "chown", "timeout"].contains(rest);
        find(name)
            .or_else(|| unversioned().filter(|known| known.interpreter.is_some()))
            .or_else(|| find("mkfs").filter(|_| name.starts_with("mkfs.") || name.starts_with("newfs_")))
            .or_else(|| find(name.strip_prefix('g').filter(is_coreutil)?))
            .or_else(|| find(name.split_once('@')?.0))
    }
}
