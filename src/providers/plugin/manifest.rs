//! What can be learnt about the installed plugins without running any of them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::secrets::looks_secret;
use crate::config::{BRIDGE_PLUGIN, Config, Field, FieldKind, parse_yaml};
use crate::failure::{Failure, Result, bail, failure};
use crate::http::items;
use crate::ids::short_digest;
use crate::text::{ends_name, is_variable_name};

/// Keeps a look at a plugin's folder quick, whatever else has been put there.
const MOST_FILES: usize = 500;
const LARGEST_SOURCE: u64 = 1 << 20;

#[derive(Default)]
pub struct Manifest {
    pub name: String,
    pub folder: PathBuf,
    pub version: String,
    pub description: String,
    /// Why `plugin.yaml` cannot be used.
    pub fault: Option<Failure>,
    /// A program that speaks the protocol itself. Empty for a Hermes plugin.
    pub(super) command: Vec<String>,
    pub(super) fields: Vec<Field>,
    pub(super) secrets: Vec<String>,
    /// The folder's path under `plugins/`, by which Hermes also knows it.
    key: String,
}

impl Manifest {
    pub fn root(home: &Path) -> PathBuf {
        home.join("plugins")
    }

    /// The backend plugins of a Hermes home, and those whose kind cannot be read. Never our own bridge.
    pub fn installed(home: &Path) -> Vec<Self> {
        let root = Self::root(home);
        let folders = children(&root)
            .into_iter()
            .flat_map(|folder| if Self::file(&folder).is_some() { vec![folder] } else { children(&folder) });
        let keyed = |manifest: Self| {
            let key = manifest.folder.strip_prefix(&root).ok()?.to_str()?.to_owned();
            Some(Self { key, ..manifest })
        };
        folders.filter_map(|folder| keyed(Self::read(&folder).ok()?)).collect()
    }

    /// Fails for a folder that holds no backend plugin.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = Self::file(folder)
            .ok_or_else(|| failure!("It has no plugin.yaml. Name the folder that holds that file."))?;
        let key = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut manifest = Self { name: key.clone(), key, folder: folder.into(), ..Self::default() };
        let parsed = fs::read_to_string(&path).map_err(|error| error.to_string());
        let filled = match parsed.and_then(|text| parse_yaml(&text)) {
            Ok(yaml) if yaml["kind"] != "backend" => {
                bail!("Its plugin.yaml does not say `kind: backend`, so it is no provider.");
            }
            parsed => parsed.and_then(|yaml| manifest.fill(&yaml)),
        };
        if manifest.is_named(BRIDGE_PLUGIN) {
            bail!("That is our own bridge. Use `hermes-sandbox integrate hermes`.");
        }
        manifest.fault = filled.err().map(|cause| failure!(Unavailable, "Mend {}: {cause}.", path.display()));
        Ok(manifest)
    }

    fn file(folder: &Path) -> Option<PathBuf> {
        ["plugin.yaml", "plugin.yml"].iter().map(|name| folder.join(name)).find(|path| path.is_file())
    }

    fn fill(&mut self, yaml: &Value) -> Result<(), String> {
        let text = |value: &Value| match value {
            Value::String(text) => text.trim().to_owned(),
            Value::Number(number) => number.to_string(),
            _ => String::new(),
        };
        (self.version, self.description) = (text(&yaml["version"]), text(&yaml["description"]));
        match text(&yaml["name"]) {
            name if name.is_empty() => {}
            name if is_plain_name(&name) => self.name = name,
            _ => return Err("`name` must be letters, digits, `-` and `_`".into()),
        }
        for (list, is_required) in [("requires_env", true), ("optional_env", false)] {
            for entry in items(&yaml[list]) {
                let name = text(entry.get("name").unwrap_or(entry));
                if !is_variable_name(&name) {
                    return Err(format!("each item of `{list}` must name a variable"));
                }
                let declared = entry["secret"].as_bool().or(entry["password"].as_bool());
                let is_masked = declared.unwrap_or_else(|| looks_secret(&name));
                let kind = if is_masked { FieldKind::Secret } else { FieldKind::Text };
                let help = format!("{} {}", text(&entry["description"]), text(&entry["url"]));
                let field = Field::new(&name, &name, kind, help.trim());
                self.fields.push(if is_required { field.required() } else { field });
                if declared.unwrap_or(is_required || is_masked) {
                    self.secrets.push(name);
                }
            }
        }
        if let Some(command) = yaml.get("command") {
            self.command = serde_json::from_value(command.clone())
                .map_err(|_| "`command` must be a list of words, such as [node, provider.js]")?;
        }
        Ok(())
    }

    /// Every spelling that `plugins.enabled` and `plugins.disabled` may use.
    pub fn names(&self) -> [&str; 2] {
        [&self.name, &self.key]
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.names().contains(&name)
    }

    pub fn is_enabled(&self, config: &Config) -> bool {
        let is_in = |list| config.list(list).map(|names| names.iter().any(|name| self.is_named(name)));
        is_in("plugins.enabled") == Ok(true) && is_in("plugins.disabled") == Ok(false)
    }

    /// The [`crate::provider_api::SandboxConfig::endpoint`] of its sandboxes.
    pub fn endpoint(&self) -> String {
        format!("the plugin {}", self.name)
    }

    /// Changes whenever one of its files does.
    pub(super) fn stamp(&self) -> String {
        let line = |(path, status): &(PathBuf, fs::Metadata)| {
            format!("{} {} {} {}\n", path.display(), status.len(), status.ctime(), status.ctime_nsec())
        };
        short_digest(&[self.files().iter().map(line).collect::<String>().as_bytes()])
    }

    /// The names in its code that look like secret variables: a guess at `strip_env_keys`, until it has loaded.
    pub(super) fn mentioned_secrets(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for (path, _) in self.files().iter().filter(|(_, status)| status.len() <= LARGEST_SOURCE) {
            let source = fs::read_to_string(path).unwrap_or_default();
            let words = source.split(ends_name);
            let is_secret = |word: &&str| !word.contains(char::is_lowercase) && looks_secret(word);
            names.extend(words.filter(is_secret).map(String::from));
        }
        names
    }

    fn files(&self) -> Vec<(PathBuf, fs::Metadata)> {
        const SKIPPED: [&str; 5] = ["__pycache__", "node_modules", "venv", "tests", "docs"];
        let (mut files, mut paths, mut next) = (Vec::new(), children(&self.folder), 0);
        while let Some(path) = paths.get(next).filter(|_| next < MOST_FILES).cloned() {
            next += 1;
            match fs::metadata(&path) {
                Ok(status) if status.is_file() => files.push((path, status)),
                _ if SKIPPED.iter().any(|name| path.ends_with(name)) => {}
                _ => paths.extend(children(&path)),
            }
        }
        files
    }
}

/// Fit to be a folder's name, and a part of a dotted key.
pub fn is_plain_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && !name.starts_with('-')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// In order, without hidden ones.
fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = shown.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
