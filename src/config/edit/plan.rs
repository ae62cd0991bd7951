//! Works out what changes would make of the two files. It writes nothing.

use std::path::{Path, PathBuf};

use super::document::{self, Edit};
use super::{Change, variables};
use crate::config::files::{self, DOTENV, YAML};
use crate::config::loaded::{FOLLOW_HERMES, OLDER_BACKEND};
use crate::config::settings::variable_of;
use crate::config::{
    BACKEND_VARIABLE, BRIDGE, BRIDGED_BACKEND, Config, DEFAULT_BACKEND, Env, Source, value, yaml,
};
use crate::failure::{Failure, Result, bail, failure};

/// One file that would change. The text of `.env` holds secrets: mask it before showing it.
pub struct Rewrite {
    pub path: PathBuf,
    pub before: String,
    pub after: String,
    /// Keys that are aliases of a changed one, and so change with it.
    pub followers: Vec<String>,
}

/// The files that would change. Fails if any one change cannot be made, or would leave them unreadable.
pub fn preview(home: &Path, changes: &[Change]) -> Result<Vec<Rewrite>> {
    let texts = files::read_all(&files::paths(home))?;
    let unchanged = |file: &str, text: &String| Rewrite {
        path: home.join(file),
        before: text.clone(),
        after: text.clone(),
        followers: Vec::new(),
    };
    let mut plan = Edits {
        config: Config::parse(home, &texts)?,
        yaml: unchanged(YAML, &texts[0]),
        dotenv: unchanged(DOTENV, &texts[1]),
        managed: [texts[2].clone(), texts[3].clone()],
    };
    changes.iter().try_for_each(|change| plan.add(change))?;
    plan.outcome()?;
    Ok([plan.yaml, plan.dotenv].into_iter().filter(|rewrite| rewrite.before != rewrite.after).collect())
}

struct Edits {
    /// As it was before any change.
    config: Config,
    yaml: Rewrite,
    dotenv: Rewrite,
    /// The texts of the administrator's two files.
    managed: [String; 2],
}

impl Edits {
    /// The settings with the changes so far.
    fn outcome(&self) -> Result<Config> {
        if let Some(large) = [&self.yaml, &self.dotenv].into_iter().find(|it| it.after.len() > files::LARGEST)
        {
            bail!("That would make {} larger than 1 MiB. Nothing was written.", large.path.display());
        }
        let texts =
            [&self.yaml.after, &self.dotenv.after, &self.managed[0], &self.managed[1]].map(String::clone);
        Config::parse(self.config.home(), &texts)
            .map_err(|fault| failure!("Nothing was written, since afterwards {fault}"))
    }

    fn add(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Set { path, value } => self.edit_key(path, Edit::Set(value)),
            Change::Unset { path } => self.edit_key(path, Edit::Unset),
            Change::Append { path, item } => self.edit_key(path, Edit::Append(item)),
            Change::Remove { path, item } => self.edit_key(path, Edit::Remove(item)),
            Change::SetVariable { name, value } => self.edit_variable(name, Some(value)),
            Change::UnsetVariable { name } => self.edit_variable(name, None),
            Change::MakeDefault { backend } => self.make_default(backend),
        }
    }

    fn make_default(&mut self, backend: &str) -> Result<()> {
        let (config, name) = (self.outcome()?, backend.into());
        if config.bridge_is_selected() {
            return self.edit_key(BRIDGED_BACKEND, Edit::Set(&name));
        }
        let usable = config.hermes_backend();
        if config.hermes_knows(backend) || usable.as_deref() == Some(backend) {
            self.edit_key(DEFAULT_BACKEND, Edit::Set(&name))?;
            return if config.has_own_default()? { self.follow_hermes() } else { Ok(()) };
        }
        // An administrator's choice binds us too.
        self.check_unmanaged(DEFAULT_BACKEND, config.source(DEFAULT_BACKEND))?;
        self.check_unmanaged_variable(BACKEND_VARIABLE)?;
        self.edit_key(BRIDGED_BACKEND, Edit::Set(&name))?;
        // Even with nothing to outrank: Hermes writes out its own default when it saves the file.
        self.edit_key(FOLLOW_HERMES, Edit::Set(&false.into()))?;
        if config.fault_for_hermes().is_some() {
            let usable = usable.map(Into::into);
            self.edit_key(OLDER_BACKEND, Edit::Unset)?;
            self.edit_key(DEFAULT_BACKEND, usable.as_ref().map_or(Edit::Unset, Edit::Set))?;
            self.drop_if_empty("terminal")?;
        }
        Ok(())
    }

    fn follow_hermes(&mut self) -> Result<()> {
        [BRIDGED_BACKEND, FOLLOW_HERMES].into_iter().try_for_each(|path| self.edit_key(path, Edit::Unset))?;
        self.drop_if_empty(BRIDGE)
    }

    /// Hermes does not expect a section to be null.
    fn drop_if_empty(&mut self, section: &str) -> Result<()> {
        let is_empty = self.outcome()?.written(section).is_none_or(|keys| document::leaves(keys).is_empty());
        if is_empty { self.edit_key(section, Edit::Unset) } else { Ok(()) }
    }

    fn edit_key(&mut self, path: &str, edit: Edit<'_>) -> Result<()> {
        self.check_unmanaged(path, self.config.source(path))?;
        let (text, followers) =
            document::edit(&self.yaml.after, path, edit).map_err(|why| self.yaml.refusal(path, &why))?;
        let has_changed = text != self.yaml.after;
        self.yaml.after = text;
        for path in followers.iter().map(String::as_str).chain([path]) {
            match path.split('.').collect::<Vec<_>>()[..] {
                ["terminal", key] => self.update_copy(key)?,
                // The copy of a mapping may hold entries that `config.yaml` never had.
                ["terminal", key, ..] if has_changed || matches!(edit, Edit::Set(_)) => {
                    self.update_copy(key)?
                }
                _ => {}
            }
        }
        self.yaml.followers.extend(followers);
        Ok(())
    }

    /// Hermes 0.19 lets a copy of `terminal.KEY` in `.env` outrank `config.yaml`, so it must not go stale.
    /// One that cannot hold the new value is removed.
    fn update_copy(&mut self, key: &str) -> Result<()> {
        let (path, name) = (format!("terminal.{key}"), variable_of(key));
        if !self.config.dotenv().contains_key(&name) {
            return Ok(());
        }
        let root = yaml::parse(&self.yaml.after).map_err(|why| self.yaml.refusal(&path, &why))?;
        let copy =
            value::at(&root, &path).map(|value| value::text(value).unwrap_or_else(|_| value.to_string()));
        // A variable that the key refers to is its source, not its copy.
        if copy.as_ref().is_some_and(|copy| copy.contains(&format!("${{{name}}}"))) {
            return Ok(());
        }
        self.edit_variable(&name, copy.as_deref().filter(|copy| variables::written(copy).is_ok()))
    }

    fn edit_variable(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        self.check_unmanaged_variable(name)?;
        self.dotenv.after = variables::edit(&self.dotenv.after, name, value)
            .map_err(|why| self.dotenv.refusal(name, &why))?;
        Ok(())
    }

    fn check_unmanaged_variable(&self, name: &str) -> Result<()> {
        self.config
            .variable(name, &Env::new())
            .map_or(Ok(()), |(_, source)| self.check_unmanaged(name, source))
    }

    fn check_unmanaged(&self, key: &str, source: Source) -> Result<()> {
        match source {
            Source::File(file) if file.parent() != Some(self.config.home()) => Err(failure!(
                "{key} is set by {}, which outranks your files. Ask its administrator.",
                file.display()
            )),
            _ => Ok(()),
        }
    }
}

impl Rewrite {
    fn refusal(&self, key: &str, why: &str) -> Failure {
        failure!("Could not change {key} in {}: {why}. Nothing was written.", self.path.display())
    }
}
